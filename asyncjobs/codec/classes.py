"""The classes that a task's annotations reach: the only ones that stored data may name."""

from collections import Counter
from collections.abc import Callable
from typing import Any
from weakref import WeakSet

from ..core.standard import converter_for
from .annotations import Annotation, of_fields, of_function
from .shapes import Shape, generic_origin, has_fields, is_typed_dict, shape_of
from .tags import CLASS_TAG, Refusal


class Classes:
    """Looks classes up by type or by tag. Each miss reads the annotations again.

    They may name a class that was defined after the task.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self._by_type: dict[type, tuple[str, Shape]] = {}
        # What restores each of the classes found so far, by its tag.
        self.loaders: dict[str, Callable[[Any], Any]] = {}
        # The tag and the `dump` of those found so far that are stored as an object of their fields.
        self.records: dict[type, tuple[str, Callable[[Any], dict[str, Any]]]] = {}
        # Classes that are stored without being named, whose every instance would be a miss.
        self._unnamed: WeakSet[type] = WeakSet()

    def for_type(self, cls: type) -> tuple[str, Shape] | None:
        """The tag and the shape of a class, if the annotations reach it."""
        if known := self._by_type.get(cls):
            return known
        if cls not in self._unnamed:
            self._resolve()
        # To pydantic, a `Page[Item]` is equal to the `Page` with the same fields.
        known = self._by_type.get(cls) or self._by_type.get(generic_origin(cls))
        if known or converter_for(cls):
            self._unnamed.add(cls)
        return known

    def loader_for(self, tag: str) -> Callable[[Any], Any]:
        """For a tag that `loaders` lacks. Raises `Refusal` if the annotations do not reach it."""
        self._resolve()
        if tag not in self.loaders:
            raise Refusal(f"its annotations do not name {tag.removeprefix(CLASS_TAG)!r}")
        return self.loaders[tag]

    def _resolve(self) -> None:
        search = _Search()
        for annotation in of_function(self._function).values():
            search.visit(annotation)
        namesakes = Counter(cls.__name__ for cls in search.shapes)
        by_type, by_tag = {}, dict[str, Shape]()
        for cls, shape in search.shapes.items():
            # The bare name lets a class move to another module while its jobs wait.
            tag = CLASS_TAG + cls.__name__
            if namesakes[cls.__name__] > 1:
                tag = f"{CLASS_TAG}{cls.__module__}.{cls.__qualname__}"
            if by_tag.setdefault(tag, shape) is shape:
                by_type[cls] = tag, shape
        self._by_type = by_type
        self.loaders = {tag: shape.load for tag, shape in by_tag.items()}
        self.records = {
            cls: (tag, shape.dump) for cls, (tag, shape) in by_type.items() if has_fields(shape)
        }


class _Search:
    """Collects the storable classes in some annotations, and in those of their fields."""

    def __init__(self) -> None:
        self.shapes: dict[type, Shape] = {}
        self._classes: set[type] = set()
        self._seen: dict[object, Annotation] = {}  # Holds what it saw, so that no id is reused.

    def visit(self, annotation: Annotation) -> None:
        hint, namespace = annotation
        identity = (hint if isinstance(hint, str) else id(hint), id(namespace))
        if identity in self._seen:
            return
        self._seen[identity] = annotation
        for alternative in annotation.alternatives():
            if isinstance(alternative.kind, type):
                self._visit_class(alternative.kind)
            else:  # Such as a generic alias, given its arguments.
                self.visit(Annotation(alternative.kind, namespace))
            for argument in alternative.arguments:
                self.visit(argument)

    def _visit_class(self, cls: type) -> None:
        if cls in self._classes:
            return
        self._classes.add(cls)
        shape = shape_of(cls)
        if shape is not None:
            self.shapes[cls] = shape
        self._visit_class(generic_origin(cls))
        if is_typed_dict(cls) or (shape is not None and not converter_for(cls)):
            for _, annotation in of_fields(cls):
                self.visit(annotation)
