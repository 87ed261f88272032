"""Reading type annotations, however they are spelled, and whether or not their names exist."""

import ast
import functools
import inspect
import sys
import typing
from collections.abc import Callable, Iterator
from types import GenericAlias, NoneType, UnionType
from typing import Any, NamedTuple

from .shapes import is_model

if sys.version_info >= (3, 14):
    from annotationlib import Format

    # Without this, reading annotations evaluates them, and fails on a name not yet defined.
    signature_of = functools.partial(inspect.signature, annotation_format=Format.FORWARDREF)
    _annotations_of = functools.partial(inspect.get_annotations, format=Format.FORWARDREF)
else:
    signature_of = inspect.signature
    _annotations_of = inspect.get_annotations

Namespace = dict[str, Any]

_QUALIFIERS = (typing.Annotated, typing.Final, typing.Required, typing.NotRequired)


class Annotation(NamedTuple):
    """A type hint, and the namespace in which the names in its strings are looked up."""

    hint: Any
    namespace: Namespace

    def alternatives(self) -> list["Annotation"]:
        """The types that it allows, with strings, aliases and unions taken apart."""
        return [Annotation(hint, self.namespace) for hint in self._expand(self.hint, ())] or [ANY]

    @property
    def kind(self) -> Any:
        """The class of an alternative, such as `list` for `list[int]`."""
        return typing.get_origin(self.hint) or self.hint

    @property
    def arguments(self) -> list["Annotation"]:
        """What stands between the brackets of an alternative."""
        return [Annotation(hint, self.namespace) for hint in typing.get_args(self.hint)]

    def _expand(self, hint: Any, enclosing: tuple[object, ...]) -> Iterator[Any]:
        try:
            meanings = _meanings(hint, self.namespace)
        except (NameError, SyntaxError):  # A `type` alias of missing names, or a line of prose.
            meanings = [object]
        if meanings is None:
            yield hint
        elif hint not in enclosing:  # An alias may name itself.
            for each in meanings:
                yield from self._expand(each, (*enclosing, hint))


ANY = Annotation(object, {})


def of_function(function: Callable[..., Any]) -> dict[str, Annotation]:
    """The annotation of each parameter by its name, and that of the result as `return`.

    It is empty for a callable that has no signature, as many builtins have not.
    """
    try:
        signature = signature_of(function)
    except (TypeError, ValueError):
        return {}
    namespace = _globals_of(function)
    hints = {name: parameter.annotation for name, parameter in signature.parameters.items()}
    hints["return"] = _result_hint(function, signature.return_annotation)
    return {name: Annotation(hint, namespace) for name, hint in hints.items()}


def of_fields(cls: Any) -> Iterator[tuple[str, Annotation]]:
    """The annotations of a class and its bases. A name comes again where it is overridden."""
    for base in reversed(cls.__mro__):
        if not base.__module__.startswith("pydantic."):
            namespace = {**vars(base), **_module_namespace(base.__module__)}
            for name, hint in _annotations_of(base).items():
                yield name, Annotation(hint, namespace)
    if is_model(cls):
        for name, field in cls.model_fields.items():
            yield name, Annotation(field.annotation, {})
    for field in getattr(cls, "__attrs_attrs__", ()):
        if field.type is not None and not isinstance(field.type, str):  # As in attr.ib(type=Line).
            yield field.name, Annotation(field.type, _module_namespace(cls.__module__))


def _meanings(hint: Any, namespace: Namespace) -> list[object] | None:
    """What a hint stands for, or `None` if it is a type in its own right."""
    if hint is None:
        return [NoneType]
    if isinstance(hint, list):  # The parameters of a `Callable`.
        return hint
    if isinstance(hint, str):
        return [_evaluate(ast.parse(hint.strip(), mode="eval").body, namespace)]
    if isinstance(hint, typing.ForwardRef):
        return [hint.__forward_arg__]
    if isinstance(hint, typing.TypeVar):
        return list(hint.__constraints__) or [hint.__bound__ or object]
    if isinstance(hint, typing.NewType):
        return [hint.__supertype__]
    if type(hint).__name__ == "TypeAliasType":
        return [hint.__value__]
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if origin is typing.Literal:
        return list(map(type, arguments))
    if origin in _QUALIFIERS:
        return [arguments[0]]
    return list(arguments) if origin in (typing.Union, UnionType) else None


def _evaluate(node: ast.expr, namespace: Namespace) -> object:
    try:
        return eval(compile(ast.Expression(node), "<annotation>", "eval"), namespace)
    except Exception:
        # A name may exist only for type checkers. The parts around it may still name classes.
        parts = (child for child in ast.iter_child_nodes(node) if isinstance(child, ast.expr))
        return GenericAlias(object, tuple(_evaluate(part, namespace) for part in parts))


def _result_hint(function: Callable[..., Any], declared: Any) -> Any:
    """A class returns an instance, and a method's `Self` is the class that it is bound to."""
    if isinstance(function, functools.partial):
        return _result_hint(function.func, declared)
    if isinstance(function, type):
        return function
    if inspect.ismethod(function) and (declared is typing.Self or declared == "Self"):
        owner = function.__self__
        return owner if isinstance(owner, type) else type(owner)
    return declared


def _globals_of(function: Callable[..., Any]) -> Namespace:
    function = inspect.unwrap(function)
    if isinstance(function, functools.partial):
        return _globals_of(function.func)
    module = getattr(function, "__module__", "")
    return getattr(function, "__globals__", None) or _module_namespace(module)


def _module_namespace(name: str) -> Namespace:
    return getattr(sys.modules.get(name), "__dict__", {})
