import subprocess
import sys

TALKERS = """
import sys, threading
from envsnap.cli.output import say

sys.setswitchinterval(1e-6)
for word in ("python", "packages"):
    threading.Thread(target=lambda word=word: [say(word) for _ in range(5000)]).start()
"""


def test_steps_in_two_threads_get_a_line_each():
    done = subprocess.run([sys.executable, "-u", "-c", TALKERS], capture_output=True, text=True)
    assert sorted(done.stderr.splitlines()) == ["packages"] * 5000 + ["python"] * 5000
