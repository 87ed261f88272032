"""A request's parameters, whether they came in its query, a form or a JSON object."""

import re
from collections.abc import Collection
from typing import Any, Self
from urllib.parse import parse_qsl

from ...codec.conversion import json_object, json_value
from ...codec.durations import duration
from ...core import options
from ...core.errors import InvalidType, InvalidValue
from ...core.model import LARGEST_ID
from ..messages import Request

_YES, _NO = ("1", "true", "yes", "on", ""), ("0", "false", "no", "off")


class Parameters:
    """Each accessor raises `InvalidValue` or `InvalidType`, naming the parameter."""

    def __init__(self) -> None:
        self._values: dict[str, list[Any]] = {}
        self._json_body: dict[str, Any] = {}

    @classmethod
    def of(cls, request: Request) -> Self:
        given = cls()
        try:
            given._add_form(request.query)
            given._add_body(request)
        except UnicodeDecodeError as error:
            raise InvalidValue(f"the query and the body must be in UTF-8: {error}") from None
        return given

    @property
    def names(self) -> Collection[str]:
        return self._values.keys()

    @property
    def actions(self) -> str | None:
        return self.listed("actions")

    def all(self, name: str) -> list[Any] | None:
        return self._values.get(name)

    def text(self, name: str) -> str | None:
        if name not in self._values:
            return None
        if len(self._values[name]) != 1:
            raise InvalidValue(f"{name} takes one value")
        return self.listed(name)

    def listed(self, name: str) -> str | None:
        """Every value of `name`, with commas between them."""
        if name not in self._values:
            return None
        for value in self._values[name]:
            if not isinstance(value, str | int):
                raise InvalidType(options.expected(name, "text or a whole number", value))
        return ",".join(map(str, self._values[name]))

    def number(self, name: str) -> int | None:
        text = self.text(name)
        return None if text is None else whole_number(name, text)

    def signed_number(self, name: str) -> int | None:
        text = self.text(name)
        return None if text is None else whole_number(name, text, least=-LARGEST_ID)

    def seconds(self, name: str) -> float | None:
        """A number, or a duration such as `1.5h`."""
        match self._values.get(name):
            case None:
                return None
            case [str(text)]:
                try:
                    return duration(text)
                except InvalidValue as error:
                    raise InvalidValue(f"{name}: {error}") from None
            case values:
                return options.seconds(name, values[0] if len(values) == 1 else values)

    def key(self, name: str) -> str | None:
        text = self.text(name)
        return None if text is None else options.not_blank(name, text)

    def numbers(self, name: str) -> list[int] | None:
        text = self.listed(name)
        if text is None:
            return None
        return [whole_number(name, each) for each in text.replace(",", " ").split()]

    def flag(self, name: str) -> bool:
        text = self.text(name)
        if text is not None and text.strip().lower() not in _YES + _NO:
            raise InvalidValue(options.expected(name, "true or false", text))
        return text is not None and text.strip().lower() in _YES

    def mapping(self, name: str) -> dict[str, Any] | None:
        """A JSON object, given as one or as its text."""
        match self._values.get(name):
            case None:
                return None
            case [dict(value)]:
                return value
            case [str(text)]:
                return json_object(name, text)
            case _:
                raise InvalidType(f"{name} must be one JSON object")

    def any_json(self, name: str) -> Any:
        """Any value of a JSON body, or JSON text from a query or a form. Without one, `None`."""
        if name in self._json_body:
            return self._json_body[name]
        text = self.text(name)
        return None if text is None else json_value(name, text)

    def _add(self, name: str, values: list[Any]) -> None:
        # Lists may be written as PHP does: `actions[]` or `actions[0]`.
        self._values.setdefault(re.sub(r"\[\d*\]$", "", name), []).extend(values)

    def _add_body(self, request: Request) -> None:
        body = request.body.decode("utf-8-sig").strip()
        # `curl -d` labels every body as a form, so one that looks like JSON is read as JSON.
        if body.startswith(("{", "[")) or (
            body and "json" in request.headers.get("content-type", "")
        ):
            self._json_body = json_object("the body", body)
            for name, value in self._json_body.items():
                if value is not None:
                    self._add(name, value if isinstance(value, list) else [value])
        else:
            self._add_form(body)

    def _add_form(self, form: str) -> None:
        for name, value in parse_qsl(form, keep_blank_values=True, errors="strict"):
            if name.startswith("actions") and re.search("(^|,) ", value):
                raise InvalidValue(
                    "a token in actions starts with a space, which is what an unescaped + becomes "
                    "in a URL or a form: write %2B for +, and no space after a comma"
                )
            self._add(name, [value])


def whole_number(name: str, text: str, least: int = 0) -> int:
    try:
        number = int(text)
    except ValueError:
        raise InvalidValue(options.expected(name, "a whole number", text)) from None
    return options.integer(name, number, least=least, most=LARGEST_ID)
