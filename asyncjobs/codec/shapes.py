"""How instances of the app's own classes are taken apart and put together.

Fields are restored as they were, without `__init__`, `__post_init__` or validators: those have
run once already, and one that converts its input would not give an equal value a second time.
"""

import copy
import dataclasses
import enum
import inspect
import sys
from collections.abc import Callable, Collection, Iterator, Mapping
from datetime import date, datetime, time, timedelta
from functools import cached_property, lru_cache
from typing import Any, Protocol
from uuid import UUID
from zoneinfo import ZoneInfo

from ..core.standard import converter_for, lineage, standard
from .tags import UNSET_FIELDS, FieldNames, Refusal

_EXTRA_FIELDS = "$extra"
_PRIVATE_FIELDS = "$private"
_PACKAGES_OF_TEXT_CLASSES = ("ipaddress", "pydantic", "pydantic_core", "yarl")
_PARTS_OF_DATES = ("year", "month", "day")
_PARTS_OF_TIMES = ("hour", "minute", "second", "microsecond", "tzinfo", "fold")
_MODEL_STATE = ("__dict__", "__pydantic_fields_set__", "__pydantic_extra__", "__pydantic_private__")
_ATTRS_HASH = "_attrs_cached_hash"

# Makes a field's default for an instance.
_Default = Callable[[Any], Any]


class Shape(Protocol):
    """The stored form of one class. Both methods raise `Refusal`."""

    def dump(self, value: Any) -> Any: ...

    def load(self, body: Any) -> Any: ...


def is_model(cls: type) -> bool:
    """Whether this is a pydantic 2 model, without importing pydantic."""
    pydantic = sys.modules.get("pydantic.main")
    return bool(pydantic and issubclass(cls, pydantic.BaseModel) and hasattr(cls, "model_fields"))


def is_typed_dict(cls: type) -> bool:
    """Unlike `typing.is_typeddict`, this also knows those of `typing_extensions`."""
    return issubclass(cls, dict) and hasattr(cls, "__total__")


def is_orm_row(cls: type) -> bool:
    """Whether an ORM loads and saves these. One may be a dataclass or a model as well."""
    return hasattr(cls, "__mapper__") or bool({"django.Model", "tortoise.Model"} & {*lineage(cls)})


def generic_origin(cls: type) -> type:
    """`Page` for the pydantic model `Page[Item]`, and any other class itself."""
    return getattr(cls, "__pydantic_generic_metadata__", {}).get("origin") or cls


def has_fields(shape: Shape | None) -> bool:
    """Whether it stores an instance as an object of its fields."""
    return isinstance(shape, _Dataclass | _Model | _NamedTuple | _Struct)


def shape_of(cls: type) -> Shape | None:
    """The way to store instances of a class, if there is one."""
    if issubclass(cls, enum.Enum):
        return _Enum(cls)
    if is_orm_row(cls) or is_typed_dict(cls):
        return None
    if is_model(cls):
        return _Model(cls)
    if cls.__module__.partition(".")[0] in _PACKAGES_OF_TEXT_CLASSES:
        return _Text(cls)
    # A base with its own __new__, such as list, holds data that is not in the fields.
    if dataclasses.is_dataclass(cls) and cls.__new__ is object.__new__:
        return _Dataclass(cls)
    if hasattr(cls, "__attrs_attrs__") and cls.__new__ is object.__new__:
        return _Attrs(cls)
    if hasattr(cls, "__struct_fields__"):
        return _Struct(cls)
    if issubclass(cls, tuple) and hasattr(cls, "_fields"):
        return _NamedTuple(cls)
    return _Subclass(cls) if converter_for(cls) else None


def _default(value: object, factory: Any, missing: object) -> _Default | None:
    if factory is not missing:
        return lambda _: factory()
    return None if value is missing else lambda _: value


def _fields_of(value: object, names: Mapping[str, object]) -> dict[str, Any]:
    attributes = getattr(value, "__dict__", {})
    if attributes.keys() == names.keys():
        return {**attributes}
    kind = type(value)
    try:
        fields = {name: getattr(value, name) for name in names}
    except AttributeError as error:
        raise Refusal(f"is a {kind.__name__} whose field {error.name!r} is not set") from None
    for name in attributes:
        if not (
            name in fields
            or name.startswith("__")
            or name == _ATTRS_HASH
            or isinstance(getattr(kind, name, None), cached_property)
        ):
            raise Refusal(
                f"is a {kind.__name__} whose attribute {name!r} would be lost; declare it a field"
            )
    return fields


def _check_fields(cls: type, body: Any, known: Collection[str], required: Collection[str]) -> None:
    for name in body:
        if name not in known:
            raise Refusal(f"{cls.__name__} has no field {name!r}")
    for name in required:
        if name not in body:
            raise Refusal(f"{cls.__name__} needs the field {name!r}, which has no default")


class _Enum:
    """By name, so that reordering `auto()` members cannot turn one into another."""

    def __init__(self, cls: type[enum.Enum]) -> None:
        self._cls = cls
        self._members = cls.__members__

    def dump(self, value: enum.Enum) -> Any:
        if value._name_ in self._members:
            return value._name_
        if isinstance(value, enum.Flag):
            return value.value
        raise Refusal(f"is not one of the named members of {self._cls.__name__}")

    def load(self, body: Any) -> enum.Enum:
        if isinstance(body, int) and issubclass(self._cls, enum.Flag):
            return self._cls(body)
        if body not in self._members:
            raise Refusal(f"{self._cls.__name__} has no member of the stored name")
        return self._members[body]


class _Text:
    """URLs and IP addresses, which models often hold, and which their text describes in full."""

    def __init__(self, cls: type) -> None:
        self.load = cls

    def dump(self, value: object) -> str:
        text = str(value)
        try:
            survives = self.load(text) == value
        except (TypeError, ValueError):
            survives = False
        if not survives:
            raise Refusal(f"is a {type(value).__name__}, which its text does not restore")
        return text


class _NamedTuple:
    """A named tuple, stored as an object of its fields."""

    def __init__(self, cls: Any) -> None:
        self._cls = cls
        self._required = [name for name in cls._fields if name not in cls._field_defaults]

    def dump(self, value: object) -> dict[str, Any]:
        return _fields_of(value, dict.fromkeys(self._cls._fields))

    def load(self, body: dict[str, Any]) -> Any:
        _check_fields(self._cls, body, self._cls._fields, self._required)
        fields = self._cls._field_defaults | body
        return self._cls._make(fields[name] for name in self._cls._fields)


class _Dataclass:
    """A dataclass, stored as an object of its fields. One added since gets its default."""

    def __init__(self, cls: type) -> None:
        self._cls = cls
        self._defaults = dict(self._fields())
        self._required = [name for name, default in self._defaults.items() if default is None]
        # A slot or a property has to be set through its descriptor.
        self._is_plain = bool(cls.__dictoffset__) and not any(
            inspect.isdatadescriptor(inspect.getattr_static(cls, name, None))
            for name in self._defaults
        )

    def dump(self, value: object) -> dict[str, Any]:
        return _fields_of(value, self._defaults)

    def load(self, body: dict[str, Any]) -> object:
        value: object = object.__new__(self._cls)
        has_changed = body.keys() != self._defaults.keys()
        if has_changed:
            _check_fields(self._cls, body, self._defaults, self._required)
        if self._is_plain:
            value.__dict__.update(body)
        else:
            for name, item in body.items():
                object.__setattr__(value, name, item)
        if has_changed:
            for name, default in self._defaults.items():
                if default is not None and name not in body:
                    object.__setattr__(value, name, default(value))
        return value

    def _fields(self) -> Iterator[tuple[str, _Default | None]]:
        for field in dataclasses.fields(self._cls):
            yield field.name, _default(field.default, field.default_factory, dataclasses.MISSING)


class _Attrs(_Dataclass):
    """A class made with attrs, which is stored as a dataclass is."""

    def __init__(self, cls: Any) -> None:
        super().__init__(cls)
        code = getattr(cls.__hash__, "__code__", None)
        self._caches_hash = _ATTRS_HASH in getattr(code, "co_names", ())

    def load(self, body: dict[str, Any]) -> object:
        value = super().load(body)
        if self._caches_hash:
            object.__setattr__(value, _ATTRS_HASH, None)
        return value

    def _fields(self) -> Iterator[tuple[str, _Default | None]]:
        attr = sys.modules["attr"]
        for field in attr.fields(self._cls):
            default = field.default
            if not isinstance(default, attr.Factory):
                yield field.name, _default(default, attr.NOTHING, attr.NOTHING)
            elif default.takes_self:
                yield field.name, default.factory
            else:
                yield field.name, _default(attr.NOTHING, default.factory, attr.NOTHING)


class _Struct:
    """A msgspec struct. Only its constructor can make one, so `__post_init__` does run again."""

    def __init__(self, cls: Any) -> None:
        self._cls = cls
        self._fields = dict.fromkeys(cls.__struct_fields__)
        self._msgspec = sys.modules["msgspec"]

    def dump(self, value: object) -> dict[str, Any]:
        fields = _fields_of(value, self._fields)
        body = {name: item for name, item in fields.items() if item is not self._msgspec.UNSET}
        if len(body) < len(fields) or hasattr(value, "__post_init__"):
            try:
                survives = _fields_of(self.load(copy.deepcopy(body)), self._fields) == fields
            except Exception:
                survives = False
            if not survives:
                raise Refusal(f"is a {self._cls.__name__}, which its own fields do not make again")
        return body

    def load(self, body: dict[str, Any]) -> object:
        if body.keys() != self._fields.keys():
            fields = self._msgspec.structs.fields(self._cls)
            _check_fields(self._cls, body, self._fields, [f.name for f in fields if f.required])
        value: object = self._cls(**body)
        if hasattr(value, "__post_init__"):
            for name, item in body.items():
                self._msgspec.structs.force_setattr(value, name, item)
        return value


class _Subclass:
    """A library's own kind of a standard value, stored as that value and made from it again."""

    def __init__(self, cls: Any) -> None:
        self._cls: Any = cls
        # pendulum and Arrow take a standard value through these, and not in their constructors.
        self._convert = getattr(cls, "instance", None) or getattr(cls, "fromdatetime", None)

    def dump(self, value: object) -> Any:
        plain = standard(value)
        try:
            again = self.load(plain)
            survives = plain is not value and type(again) is self._cls and again == value
        except Exception:
            survives = False
        if not survives:
            raise Refusal(
                f"is a {self._cls.__name__}, which cannot be made again from a standard value; "
                "annotate with the standard type instead"
            )
        return plain

    def load(self, body: Any) -> Any:
        if isinstance(body, datetime) and self._convert:
            # Both would take a time with no zone for one in UTC.
            return self._convert(body, None)
        if isinstance(body, UUID):
            return self._cls(str(body))
        if isinstance(body, ZoneInfo):
            return self._cls(body.key)
        if isinstance(body, timedelta):
            return self._cls(days=body.days, seconds=body.seconds, microseconds=body.microseconds)
        if issubclass(self._cls, date | time):
            names = (name for name in _PARTS_OF_DATES + _PARTS_OF_TIMES if hasattr(body, name))
            return self._cls(**{name: getattr(body, name) for name in names})
        return self._cls(body)


class _Model:
    """Field by field: a model's own JSON drops excluded fields and the types inside `Any`."""

    def __init__(self, cls: Any) -> None:
        self._cls = cls
        self._fields = dict(cls.model_fields)
        self._names = set(self._fields)
        self._required = [name for name, field in self._fields.items() if field.is_required()]
        self._private_count = len(cls.__private_attributes__)
        self._allows_extra = cls.model_config.get("extra") == "allow"
        # The models of one list mostly leave the same fields out.
        self._unset = lru_cache(64)(
            lambda given: FieldNames(name for name in self._fields if name not in given)
        )
        base = sys.modules["pydantic.main"].BaseModel
        self._is_only_fields = (
            not (self._private_count or self._allows_extra)
            and cls.__new__ is object.__new__
            and cls.__setstate__ is base.__setstate__
        )
        self._setters = [inspect.getattr_static(base, name).__set__ for name in _MODEL_STATE]

    def dump(self, value: Any) -> dict[str, Any]:
        body = _fields_of(value, self._fields)
        given = value.__pydantic_fields_set__
        if not given >= self._names:
            body[UNSET_FIELDS] = self._unset(frozenset(given))
        if value.__pydantic_extra__:
            body[_EXTRA_FIELDS] = value.__pydantic_extra__
        if value.__pydantic_private__:
            body[_PRIVATE_FIELDS] = value.__pydantic_private__
        return body

    def load(self, body: dict[str, Any]) -> Any:
        unset = body.pop(UNSET_FIELDS, ())
        if not (self._is_only_fields and body.keys() == self._names):
            return self._load_in_full(body, unset)
        # What `__setstate__` does, in half the time.
        value: object = object.__new__(self._cls)
        set_fields, set_given, set_extra, set_private = self._setters
        set_fields(value, body)
        set_given(value, self._names.difference(unset))
        set_extra(value, None)
        set_private(value, None)
        return value

    def _load_in_full(self, body: dict[str, Any], unset: Collection[str]) -> Any:
        private = body.pop(_PRIVATE_FIELDS, None)
        extra = body.pop(_EXTRA_FIELDS, {}) if self._allows_extra else None
        given = {*body, *(extra or ())}.difference(unset)
        if body.keys() != self._names or len(private or ()) < self._private_count:
            _check_fields(self._cls, body, self._fields, self._required)
            defaults = self._cls.model_construct(**body)
            body = vars(defaults) | body
            if self._private_count:
                private = defaults.__pydantic_private__ | (private or {})
        # As pickle does it, since `model_construct` would run `model_post_init` a second time.
        value = self._cls.__new__(self._cls)
        value.__setstate__(dict(zip(_MODEL_STATE, (body, given, extra, private), strict=True)))
        return value
