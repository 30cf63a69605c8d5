import subprocess
import threading
from types import SimpleNamespace

from envsnap.portable.stall import StallWatch
from envsnap.supervise.monitor import Monitor
from envsnap.supervise.tree import ProcessTree
from tests.support.capturing import python
from tests.support.cli import wait_until


def test_stacks_are_read_ahead_in_a_silence_and_forgotten_after_it():
    code = "import time\ndef blocked(): print(); time.sleep(600)\nblocked()"
    pump = SimpleNamespace(news=lambda: b"")
    with subprocess.Popen(python(code), stdout=subprocess.PIPE) as command:
        command.stdout.readline()
        monitor = Monitor(pump, ProcessTree(command.pid), StallWatch(600, None), lambda: (0, 0))
        watching = threading.Thread(target=monitor.run, args=(None,))
        watching.start()
        try:
            [stack] = wait_until(lambda: monitor.last_look).stacks
            assert "blocked" in [frame.function for frame in stack.threads[0].frames]
            pump.news = lambda: b"moving again\n"
            wait_until(lambda: monitor.last_look is None)
        finally:
            monitor.stop()
            watching.join()
            command.kill()
