"""The classes that a task's annotations reach: the only ones that stored data may name."""

import ast
import enum
import functools
import inspect
import sys
import typing
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

from .shapes import Shape, is_model, shape_of
from .tags import CLASS_TAG

if sys.version_info >= (3, 14):
    from annotationlib import Format

    # Without this, reading annotations evaluates them, and fails on a name not yet defined.
    signature_of = functools.partial(inspect.signature, annotation_format=Format.FORWARDREF)
    _annotations_of = functools.partial(inspect.get_annotations, format=Format.FORWARDREF)
else:
    signature_of = inspect.signature
    _annotations_of = inspect.get_annotations

Namespace = dict[str, Any]


class Classes:
    """Looks classes up by type or by tag. Each miss reads the annotations again.

    They may name a class that was defined after the task.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self._by_type: dict[type, tuple[str, Shape]] = {}
        self._by_tag: dict[str, Shape] = {}

    def for_type(self, cls: type) -> tuple[str, Shape] | None:
        """The tag and the shape of a class, if the annotations reach it."""
        if cls not in self._by_type:
            self._resolve()
        return self._by_type.get(cls)

    def for_tag(self, tag: str) -> Shape | None:
        """The shape of the class that a tag names, if the annotations reach it."""
        if tag not in self._by_tag:
            self._resolve()
        return self._by_tag.get(tag)

    def _resolve(self) -> None:
        signature = signature_of(self._function)
        annotations = [parameter.annotation for parameter in signature.parameters.values()]
        search = _Search()
        search.visit([*annotations, signature.return_annotation], globals_of(self._function))
        namesakes = Counter(cls.__name__ for cls in search.shapes)
        by_type, by_tag = {}, dict[str, Shape]()
        for cls, shape in search.shapes.items():
            # The bare name lets a class move to another module while its jobs wait.
            tag = CLASS_TAG + cls.__name__
            if namesakes[cls.__name__] > 1:
                tag = f"{CLASS_TAG}{cls.__module__}.{cls.__qualname__}"
            if by_tag.setdefault(tag, shape) is shape:
                by_type[cls] = tag, shape
        self._by_type, self._by_tag = by_type, by_tag


def globals_of(function: Callable[..., Any]) -> Namespace:
    """Where the names in its annotations are looked up."""
    function = inspect.unwrap(function)
    if isinstance(function, functools.partial):
        return globals_of(function.func)
    return getattr(function, "__globals__", None) or _module_namespace(function.__module__)


def _module_namespace(name: str) -> Namespace:
    return getattr(sys.modules.get(name), "__dict__", {})


def _evaluate(node: ast.expr, namespace: Namespace) -> Iterator[object]:
    """The value of an annotation, or else of its parts: a name may exist only for type checkers."""
    try:
        value = eval(compile(ast.Expression(node), "<annotation>", "eval"), namespace)
    except Exception:
        for child in ast.iter_child_nodes(node):
            if isinstance(child, ast.expr):
                yield from _evaluate(child, namespace)
    else:
        yield value


class _Search:
    def __init__(self) -> None:
        self.shapes: dict[type, Shape] = {}
        self._seen: dict[object, object] = {}  # Holds what it saw, so that no id is reused.

    def visit(self, hint: Any, namespace: Namespace) -> None:
        identity = (hint if isinstance(hint, str) else id(hint), id(namespace))
        if isinstance(hint, type):
            identity = (id(hint), 0)
        if identity in self._seen:
            return
        self._seen[identity] = hint, namespace
        if isinstance(hint, type):
            self._visit_class(hint)
            return
        try:
            parts = _parts_of(hint, namespace)
        except (NameError, SyntaxError):  # A `type` alias of missing names, or a line of prose.
            return
        for part in parts:
            self.visit(part, namespace)

    def _visit_class(self, cls: Any) -> None:
        shape = shape_of(cls)
        if shape is not None:
            self.shapes[cls] = shape
        elif not (issubclass(cls, dict) and hasattr(cls, "__total__")):  # Any kind of TypedDict.
            return
        if is_model(cls):
            self.visit([field.annotation for field in cls.model_fields.values()], {})
        for base in cls.__mro__:
            if not base.__module__.startswith("pydantic."):
                namespace = {**vars(base), **_module_namespace(base.__module__)}
                self.visit(list(_annotations_of(base).values()), namespace)


def _parts_of(hint: Any, namespace: Namespace) -> list[object]:
    if isinstance(hint, list):
        return hint
    if isinstance(hint, str):
        return list(_evaluate(ast.parse(hint.strip(), mode="eval").body, namespace))
    if isinstance(hint, typing.ForwardRef):
        return [hint.__forward_arg__]
    if isinstance(hint, typing.TypeVar):
        return [hint.__bound__, *hint.__constraints__]
    if isinstance(hint, typing.NewType):
        return [hint.__supertype__]
    if type(hint).__name__ == "TypeAliasType":
        return [hint.__value__]
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if origin is typing.Literal:
        return [type(member) for member in arguments if isinstance(member, enum.Enum)]
    if origin is typing.Annotated:
        return [arguments[0]]
    return [] if origin is None else [origin, *arguments]
