from envsnap.cli.main import run

run()
