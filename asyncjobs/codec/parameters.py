"""The parameters that a function's callers see, which a decorator may have changed.

`functools.wraps` makes a wrapper claim the signature of the function inside it, even if it
supplies some of those arguments itself, or takes others.
"""

import ast
import functools
import inspect
import textwrap
from collections.abc import Callable
from contextlib import suppress
from inspect import Parameter
from types import FunctionType, MethodType
from typing import Any, NamedTuple

from ..core.errors import InvalidType, did_you_mean
from ..core.standard import lineage
from .annotations import signature_of

_POSITIONAL = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)
_VARIADIC = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)
# These pass every call on as it is, and have no source that would show it.
_TRANSPARENT = (staticmethod, type(functools.cache(print)))
_DEPENDENCY = "fastapi.Depends"
# FastAPI's `Query`, `Header` and `Body` derive from pydantic's class.
_FIELDS = {"pydantic.FieldInfo", "litestar.KwargDefinition"}


class Parameters(NamedTuple):
    """What a callable takes.

    A call may leave out those in `supplied`, since a decorator may give them. `is_opaque` says that
    a decorator works on its `*args` and `**kwargs`, so it matters which way an argument is passed.
    """

    listed: tuple[Parameter, ...]
    supplied: frozenset[str] = frozenset()
    is_opaque: bool = False

    @property
    def defaults(self) -> dict[str, Any]:
        """Without those that only a framework can read."""
        return {
            each.name: each.default
            for each in self.listed
            if each.default is not each.empty and not is_placeholder(each.default)
        }

    def hint_if_unknown(self, name: str) -> str | None:
        """The end of an error's message, if no call can have an argument of this name."""
        known = [each.name for each in self.listed if each.kind is not each.VAR_KEYWORD]
        if name in known or (len(known) < len(self.listed) and name.isidentifier()):
            return None
        return f"{did_you_mean(name, known)}; it takes {', '.join(known) or 'none'}"


class _Forwarding(NamedTuple):
    """What a wrapper passes to the function inside it, beside its `*args` and `**kwargs`."""

    leading: int
    keywords: frozenset[str] = frozenset()
    is_opaque: bool = False


def parameters_of(function: Callable[..., Any]) -> Parameters:
    """The parameters of a direct call of this very object."""
    if type(function) is MethodType:
        return _given(parameters_of(function.__func__), _Forwarding(1))
    if type(function) is functools.partial and hasattr(function.func, "__wrapped__"):
        bound = _Forwarding(len(function.args), frozenset(function.keywords))
        return _given(parameters_of(function.func), bound)
    wrapped = getattr(function, "__wrapped__", None)
    # `wraps` copies a declared signature outwards, where it may no longer be true.
    declared = getattr(function, "__signature__", None)
    if wrapped is None or (declared and declared is not getattr(wrapped, "__signature__", None)):
        return Parameters(tuple(signature_of(function).parameters.values()))
    if isinstance(function, _TRANSPARENT):
        return parameters_of(wrapped)
    own = _own_parameters(function)
    if not any(each.kind in _VARIADIC for each in own):
        return Parameters(own)
    return _through(own, _given(parameters_of(wrapped), _forwarding(function, wrapped, own)))


def is_placeholder(default: object) -> bool:
    """Whether this stands for a value that a framework gives, as `Depends(...)` does."""
    return not {_DEPENDENCY, *_FIELDS}.isdisjoint(lineage(type(default)))


def placeholder_hint(parameter: Parameter) -> str:
    """What to add to "needs the argument ...", if a framework would have given that."""
    notes = getattr(parameter.annotation, "__metadata__", ())
    if any(_DEPENDENCY in lineage(type(each)) for each in (parameter.default, *notes)):
        return (
            ", since dependencies are resolved only for pages: remove that parameter and make the "
            f"value in the task, as in `async with Session() as {parameter.name}:`"
        )
    if is_placeholder(parameter.default):
        return ", since only a framework can read its default: pass it, or give it a plain default"
    return ""


def refuse_method(function: object) -> None:
    """Raise `InvalidType` for a function of a class that still needs its `self` or `cls`."""
    function = function.__func__ if isinstance(function, classmethod) else function
    *scopes, name = getattr(function, "__qualname__", "").split(".")
    if not callable(function) or not scopes or scopes[-1] == "<locals>":
        return
    for first in parameters_of(function).listed[:1]:
        # With an annotation, the instance is an argument like any other.
        if first.name in ("self", "cls") and first.annotation is Parameter.empty:
            owner = scopes[-1] if first.name == "cls" else f"{scopes[-1]}(...)"
            raise InvalidType(
                f"{scopes[-1]}.{name} is a method, and a job has no {first.name} to call it on: "
                f"make it a function that takes an id, or register it bound, after the class, "
                f"as in {name} = jobs.task({owner}.{name})"
            )


def _own_parameters(wrapper: Any) -> tuple[Parameter, ...]:
    if type(wrapper) is FunctionType:
        # A copy has none of the attributes that `wraps` set.
        bare = FunctionType(wrapper.__code__, {}, None, wrapper.__defaults__, wrapper.__closure__)
        bare.__kwdefaults__ = wrapper.__kwdefaults__
        return tuple(signature_of(bare).parameters.values())
    return tuple(signature_of(MethodType(type(wrapper).__call__, wrapper)).parameters.values())


def _given(inner: Parameters, forwarding: _Forwarding) -> Parameters:
    """What is left for the caller to give."""
    taken = [each for each in inner.listed if each.kind in _POSITIONAL][: forwarding.leading]
    left = tuple(each for each in inner.listed if not any(each is one for one in taken))
    supplied = {each.name for each in left} if forwarding.is_opaque else forwarding.keywords
    return Parameters(left, inner.supplied | supplied, inner.is_opaque or forwarding.is_opaque)


def _through(own: tuple[Parameter, ...], inner: Parameters) -> Parameters:
    """A wrapper's named parameters, and the inner ones that its `*args` and `**kwargs` reach."""
    named = {each.name: each for each in own if each.kind not in _VARIADIC}
    by_position, by_keyword = (any(each.kind is kind for each in own) for kind in _VARIADIC)
    listed = list(named.values())
    for each in inner.listed:
        as_position = by_position and each.kind in (*_POSITIONAL, Parameter.VAR_POSITIONAL)
        as_keyword = by_keyword and each.kind not in (_POSITIONAL[0], Parameter.VAR_POSITIONAL)
        if each.name in named or not (as_position or as_keyword):
            continue
        if each.kind is Parameter.POSITIONAL_OR_KEYWORD and not (as_position and as_keyword):
            each = each.replace(kind=_POSITIONAL[0] if as_position else Parameter.KEYWORD_ONLY)
        listed.append(each)
    if any(each.kind is Parameter.POSITIONAL_ONLY for each in listed[len(named) :]):
        # Whatever comes before such a parameter has to be passed by position too.
        listed[: len(named)] = [
            each.replace(kind=_POSITIONAL[0]) if each.kind in _POSITIONAL else each
            for each in named.values()
        ]
    return inner._replace(listed=tuple(listed), supplied=inner.supplied.difference(named))


def _forwarding(wrapper: Any, wrapped: object, own: tuple[Parameter, ...]) -> _Forwarding:
    """Read from the wrapper's source. Where that leaves any doubt, the wrapper is opaque."""
    nodes = _source_nodes(wrapper)
    aliases = _names_in_closure(wrapper, wrapped) if nodes else ()
    calls = [n for n in nodes if isinstance(n, ast.Call) and ast.unparse(n.func) in aliases]
    counts = {sum(not isinstance(each, ast.Starred) for each in call.args) for call in calls}
    if len(counts) != 1:
        return _Forwarding(sum(each.kind in _POSITIONAL for each in own), is_opaque=True)
    variadic = [each.name for each in own if each.kind in _VARIADIC]
    uses = sum(isinstance(node, ast.Name) and node.id in variadic for node in nodes)
    is_plain = uses == len(variadic) * len(calls) and all(_unpacked(c) == variadic for c in calls)
    keywords = frozenset(each.arg for call in calls for each in call.keywords if each.arg)
    return _Forwarding(counts.pop(), keywords, is_opaque=not is_plain)


def _unpacked(call: ast.Call) -> list[str]:
    """What a call unpacks after its other positional arguments: `args` and `kwargs`, usually."""
    starred = [each.value for each in call.args[-1:] if isinstance(each, ast.Starred)]
    mappings = [each.value for each in call.keywords if each.arg is None]
    others = [each for each in call.args[:-1] if isinstance(each, ast.Starred)]
    return [ast.unparse(each) for each in (*others, *starred, *mappings)]


def _source_nodes(wrapper: Any) -> list[ast.AST]:
    if type(wrapper) is FunctionType:
        with suppress(OSError, SyntaxError):
            return list(ast.walk(ast.parse(textwrap.dedent(inspect.getsource(wrapper.__code__)))))
    return []


def _names_in_closure(function: FunctionType, value: object) -> list[str]:
    names = []
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # A variable that has no value yet.
            if cell.cell_contents is value:
                names.append(name)
    return names
