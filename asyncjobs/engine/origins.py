"""Where a child process finds the function of a task with `process=True`."""

import ast
import importlib.util
import inspect
import linecache
import sys
from collections.abc import Callable
from importlib.machinery import SourceFileLoader
from types import ModuleType
from typing import Any, NamedTuple

from ..core.errors import InvalidValue, UsageError
from .module_lines import modules_being_run

# What a script is called in a child, so that its `if __name__ == "__main__":` block does not run.
# multiprocessing, and so uvicorn's reloader, uses the same name.
SCRIPT_IN_CHILD = "__mp_main__"

_GUARD = '`if __name__ == "__main__":`'
_MAIN_GUARDS = ("__name__ == '__main__'", "'__main__' == __name__")

_loading: "list[Module]" = []


class Module(NamedTuple):
    """A module as a child imports it. `package` serves the relative imports of `python -m`."""

    name: str
    file: str
    package: str | None

    @classmethod
    def named(cls, name: str) -> "Module | None":
        """The module that is loaded under this name, if it came from a file."""
        loaded = sys.modules.get(name)
        file = getattr(loaded, "__file__", None)
        if loaded is None or file is None or file.startswith("<"):
            return None
        return cls(SCRIPT_IN_CHILD if name == "__main__" else name, file, loaded.__package__)

    def load(self) -> ModuleType:
        """Import it by name where that finds it, as it would not find a script."""
        if self.name in sys.modules and self.name != SCRIPT_IN_CHILD:
            return sys.modules[self.name]
        if self.name == SCRIPT_IN_CHILD and hasattr(sys.modules["__main__"], "__file__"):
            return sys.modules["__main__"]
        if self.name != SCRIPT_IN_CHILD and importlib.util.find_spec(self.name.partition(".")[0]):
            return importlib.import_module(self.name)
        module = sys.modules[self.name] = ModuleType(self.name)
        module.__file__, module.__package__ = self.file, self.package
        if self.name == SCRIPT_IN_CHILD:
            sys.modules["__main__"] = module
        SourceFileLoader(self.name, self.file).exec_module(module)
        return module


class Origin(NamedTuple):
    """A function's module and name.

    `app` is the outermost module that was being imported when the task was defined. A child begins
    there too, since modules that import each other, or need `django.setup()`, work in one order.
    """

    module: Module
    name: str
    app: Module | None

    def load(self) -> Any:
        """Import the function's module, and return what that has under its name, or `None`."""
        for module in filter(None, (self.app, self.module)):
            _loading.append(module)
            try:
                loaded = module.load()
            finally:
                _loading.pop()
        return _look_up(loaded, self.name)


def refuse_while_loading() -> None:
    """A runner that began with a child's import would start children of its own, without end."""
    if _loading:
        raise UsageError(
            f"importing {_loading[-1].file} starts to run jobs, so a child process cannot import "
            f"it for a task with process=True: put what starts the app under {_GUARD}"
        )


def origin_of(function: Callable[..., Any], handle: str) -> Origin:
    """Raises `InvalidValue` unless a child would get this very function by importing."""

    def refusal(reason: str, fix: str = "Define it at the top level of a module") -> InvalidValue:
        return InvalidValue(
            f"task {handle} has process=True, but a child process could not import it: "
            f"{reason}. {fix}."
        )

    if inspect.iscoroutinefunction(function):
        raise InvalidValue(
            f"task {handle} has process=True, which is for a plain def: remove `async`, and call "
            "asyncio.run(...) for what it must await"
        )
    name = getattr(function, "__qualname__", None)
    if name is None or inspect.ismethod(function):
        raise refusal(f"it is a {type(function).__name__} object", "Call it from a top-level def")
    if "<lambda>" in name:
        raise refusal("it is a lambda")
    if "<locals>" in name:
        raise refusal(
            f"it is inside {name.partition('.<locals>')[0]}()",
            "Define it at the top level of a module, and give its decorators functools.wraps",
        )
    module = Module.named(function.__module__)
    if module is None:
        raise refusal("its module is not a file")
    importing: dict[str, int] = {}
    for reached in modules_being_run():
        # multiprocessing starts with `python -c`, and then gives the name `__main__` to the script.
        if not reached.file.endswith("<string>"):
            importing.setdefault(reached.module, reached.line)
    if _look_up(sys.modules[function.__module__], name) is function:
        line = getattr(getattr(inspect.unwrap(function), "__code__", None), "co_firstlineno", 0)
    elif function.__module__ in importing:
        line = importing[function.__module__]
    else:
        raise refusal(
            f"{function.__module__}.{name} is something else",
            "Write @jobs.task(process=True) at its def, above any other decorator",
        )
    if module.name == SCRIPT_IN_CHILD and (problem := _script_problem(module.file, line)):
        raise refusal(*problem)
    return Origin(module, name, _outermost(importing))


def _outermost(importing: dict[str, int]) -> Module | None:
    """The first of these modules that a child can import, as it cannot a server's own script."""
    for name, line in reversed(importing.items()):
        module = Module.named(name)
        if module and not (module.name == SCRIPT_IN_CHILD and _script_problem(module.file, line)):
            return module
    return None


def _look_up(owner: Any, dotted_name: str) -> Any:
    for name in dotted_name.split("."):
        owner = getattr(owner, name, None)
    return owner


def _script_problem(file: str, line: int) -> tuple[str, str] | None:
    """Why importing a script would not give the task that it defines at `line`, and the fix."""
    statements = ast.parse("".join(linecache.getlines(file))).body
    tests = {each: ast.unparse(each.test) for each in statements if isinstance(each, ast.If)}
    if not any("__name__" in test for test in tests.values()):
        return "that would run the whole script again", f"Put what starts the app under {_GUARD}"
    for each, test in tests.items():
        if test in _MAIN_GUARDS and each.lineno <= line <= (each.body[-1].end_lineno or 0):
            return f"it is under {_GUARD}", "Move it above that line"
    return None
