"""A forked process, which many tests use, behaves as a new interpreter does."""

from subprocess import PIPE

import pytest

PROGRAM = """
import atexit, os, sys, threading
atexit.register(print, "exiting")
threading.Timer(0.01, print, ["a thread is waited for"]).start()
leads = os.getsid(0) == os.getpid()
print(__name__, sys.argv[1:], os.getcwd(), os.environ["WORD"], leads, file=sys.stderr)
exec(input())
"""


@pytest.mark.parametrize(
    ("command", "ending", "status"),
    [
        (["-c", PROGRAM], "sys.exit(3)", 3),
        (["-m", "program"], "raise KeyboardInterrupt", -2),
        (["program.py"], "import neighbour", 1),
    ],
    ids=["source", "module", "file"],
)
def test_it_starts_and_ends_alike(spawn, tmp_path, command, ending, status):
    (tmp_path / "program.py").write_text(PROGRAM)
    (tmp_path / "neighbour.py").write_text("1 / 0")

    def observed(forked):
        pipes = {"stdin": PIPE, "stdout": PIPE, "stderr": PIPE}
        process = spawn(*command, "a b", env={"WORD": "é"}, forked=forked, **pipes)
        out, err = process.communicate(ending)
        return process.returncode, out, err.partition("Traceback")[0], err.splitlines()[-1]

    forked = observed(True)
    assert forked == observed(False)
    assert forked[:2] == (status, "a thread is waited for\nexiting\n")
