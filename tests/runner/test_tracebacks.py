import traceback

import pytest

from asyncjobs.runner.tracebacks import described


def fail(how):
    if how == "first line":
        raise ValueError(how)
    if how == "chained":
        raise KeyError(how) from OSError("the cause")
    error = ValueError(how)
    error.add_note("a note")
    raise error if how != "group" else ExceptionGroup("several", [error])


def test_a_traceback_reads_as_python_prints_it_however_often_its_stack_was_seen():
    for how in ["first line", "noted", "noted again", "chained", "group"] * 2:
        with pytest.raises(Exception, match=r".") as raised:
            fail(how)
        error = raised.value
        assert described(error) == (str(error), "".join(traceback.format_exception(error)))
