"""`asyncjobs enqueue`."""

import json
import sys
from argparse import Namespace
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any

from ..admin.selection import defined_task
from ..calls import UsingOptions
from ..codec.tags import TAG_OPENING
from ..definition import Definition
from ..errors import InvalidType, InvalidValue
from ..options import expected
from . import annotated, terminal
from .target import opened

# Far above what can be stored, so that the store's own limit gives the message.
_LARGEST_INPUT = 16 * 2**20


async def enqueue(args: Namespace) -> int:
    using: UsingOptions = {}
    if args.delay is not None:
        using["delay"] = args.delay
    if args.priority is not None:
        using["priority"] = args.priority
    async with opened(args, needs_code=True) as target:
        handle = await defined_task(target.session, args.task)
        arguments = _arguments(target.session.registry.definitions[handle], args.arguments)
        job = await target.jobs.enqueue(handle, arguments, **using)
        terminal.say(str(job.id))
        if (await target.stored(handle)).disabled:
            terminal.note(f"{handle} is disabled, so the job waits until `asyncjobs enable`.")
    return 0


def _arguments(definition: Definition, words: Sequence[str]) -> dict[str, Any]:
    hints = annotated.hints_of(definition.function)
    if all(word.partition("=")[0].isidentifier() and "=" in word for word in words):
        pairs = (word.split("=", 1) for word in words)
        named = _once_each((name, _word_value(text, hints.get(name))) for name, text in pairs)
    elif words == ["-"]:
        named = _json_object(sys.stdin.buffer.read(_LARGEST_INPUT + 1))
    else:
        named = _json_object(" ".join(words))
    signature = definition.signature
    # Refuses unknown and missing names, before any value is converted.
    signature.encode_named(named)
    if TAG_OPENING in (text := json.dumps(named)):
        try:
            # Unlike `decode_arguments`, this does not pass over a tag that it cannot read.
            signature.decode_call(text)
        except InvalidType as error:
            cause = str(error).partition(": ")[2]
            raise InvalidValue(f'cannot read a {{"$tag": ...}} in the arguments: {cause}') from None
        named = signature.decode_arguments(text)
    return {name: annotated.fit(value, hints.get(name), name) for name, value in named.items()}


def _word_value(text: str, hint: object) -> object:
    """The value of NAME=VALUE: JSON, unless that is no JSON or the task wants text."""
    if not annotated.wants_text(hint):
        with suppress(ValueError, RecursionError):
            return json.loads(text.lower() if text.lower() in ("true", "false") else text)
    return text


def _json_object(text: str | bytes) -> dict[str, Any]:
    if len(text) > _LARGEST_INPUT:
        raise InvalidValue("the arguments are far above the 1 MiB that a job may hold")
    try:
        named = json.loads(text, object_pairs_hook=_once_each)
    except InvalidValue:
        raise
    except (ValueError, RecursionError) as error:
        raise InvalidValue(
            f'the arguments are not JSON ({error}). Write \'{{"name": "value"}}\', with single '
            "quotes outside and double quotes inside, or name=value."
        ) from None
    if not isinstance(named, dict):
        raise InvalidType(expected("the arguments", 'an object such as {"name": "value"}', named))
    return named


def _once_each(pairs: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    named: dict[str, Any] = {}
    for name, value in pairs:
        if name in named:
            raise InvalidValue(f"the arguments give {name!r} twice")
        named[name] = value
    return named
