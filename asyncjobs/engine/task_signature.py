"""A task's signature, with what it does about secret arguments and those of other programs."""

import json
import re
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any

from ..codec import Signature
from ..codec.conversion import convert_arguments
from ..core.errors import Fail, InvalidType, InvalidValue, NotStorable
from . import secret_arguments

# Marks an argument that the runner has yet to convert, since only it has the classes.
UNCONVERTED_TAG = "$json"
_UNCONVERTED_OPENING = f'{{"{UNCONVERTED_TAG}"'


class TaskSignature(Signature):
    """Also converts what operators and other programs give. `secret` names arguments."""

    def __init__(self, function: Callable[..., Any], handle: str, secret: frozenset[str]) -> None:
        super().__init__(function, handle)
        self._function = function
        self._handle = handle
        self.secret = secret

    def converted(self, named: Mapping[str, Any]) -> dict[str, Any]:
        """As `convert_arguments`, with errors that quote no secret."""
        named = {name: _unmarked(value) for name, value in named.items()}
        try:
            return convert_arguments(self._function, self._plain, named)
        except InvalidValue as error:
            secrets = sorted(self.secret.intersection(named))
            # An error about a value begins with its argument's name. Any other may quote a secret.
            if not secrets or re.split(r"\W", str(error))[0] in named.keys() - secrets:
                raise
        raise InvalidValue(
            f"an argument does not fit its annotation, and the reason is not shown, since it may "
            f"quote the secret {' or '.join(secrets)}"
        )

    def decode_call(self, text: str) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """Also raises `Fail` if a secret was erased, since no runner could then do the job."""
        try:
            return Signature.decode_call(self, text)
        except InvalidType:
            if erased := secret_arguments.erased_among(json.loads(text)):
                raise Fail(
                    f"its secret {' and '.join(erased)} was erased when it was done, so it cannot "
                    "run again: enqueue a new job"
                ) from None
            raise

    def settled(self, text: str) -> str | None:
        """A stored call with every argument converted, or `None` if they are already.

        Raises `InvalidType`.
        """
        if _UNCONVERTED_OPENING not in text:
            return None
        named = json.loads(text)
        if not any(map(_is_unconverted, named.values())) or secret_arguments.erased_among(named):
            return None
        try:
            return self._plain.encode_named(self.converted(named))
        except (InvalidValue, NotStorable) as error:
            raise InvalidType(f"the arguments do not fit task {self._handle!r}: {error}") from None

    @cached_property
    def _plain(self) -> Signature:
        return Signature(self._function, self._handle)


def _unmarked(value: Any) -> Any:
    return value[UNCONVERTED_TAG] if _is_unconverted(value) else value


def _is_unconverted(value: object) -> bool:
    return isinstance(value, dict) and value.keys() == {UNCONVERTED_TAG}
