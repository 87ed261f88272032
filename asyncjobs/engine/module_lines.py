"""Which line of which module is defining a task or a queue."""

import inspect
import os
from collections.abc import Iterator
from typing import NamedTuple


class ModuleLine(NamedTuple):
    """The line that a module's top level has reached."""

    module: str
    file: str
    line: int

    def repeats(self, other: "ModuleLine | None") -> bool:
        """Whether this is the same line under another module name, as `main` is of `__main__`."""
        return other is not None and self.module != other.module and self.is_at(other)

    def is_at(self, other: "ModuleLine | None") -> bool:
        return (
            other is not None
            and self.line == other.line
            and os.path.realpath(self.file) == os.path.realpath(other.file)
        )


def modules_being_run() -> Iterator[ModuleLine]:
    """Innermost first."""
    frame = inspect.currentframe()
    while frame is not None:
        if frame.f_code.co_name == "<module>":
            name = frame.f_globals.get("__name__", "")
            yield ModuleLine(name, frame.f_code.co_filename, frame.f_lineno)
        frame = frame.f_back
