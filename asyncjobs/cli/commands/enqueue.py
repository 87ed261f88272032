"""`asyncjobs enqueue`."""

import sys
from argparse import Namespace
from collections.abc import Sequence
from typing import Any

from ...api.selection import any_definition
from ...codec.conversion import json_object, read_pairs
from ...core.errors import InvalidValue
from ...engine.definition import Definition
from ...engine.using import UsingOptions
from .. import terminal
from ..target import opened

# Far above what can be stored, so that the store's own limit gives the message.
_LARGEST_INPUT = 16 * 2**20


async def enqueue(args: Namespace) -> int:
    using: UsingOptions = {
        "delay": args.delay,
        "priority": args.priority,
        "unique_key": args.unique_key,
        "idempotency_key": args.idempotency_key,
        "group": args.in_group,
    }
    async with opened(args, prefers_app=True) as target:
        definition = await any_definition(target.session.catalog, args.task)
        handle = definition.handle
        job = await target.jobs.enqueue(handle, _arguments(definition, args.arguments), **using)
        terminal.say(str(job.id))
        if (await target.stored(handle)).disabled:
            terminal.note(f"{handle} is disabled, so the job waits until `asyncjobs enable`.")
    return 0


def _arguments(definition: Definition, words: Sequence[str]) -> dict[str, Any]:
    pairs = [word.partition("=") for word in words]
    if all(name.isidentifier() and equals for name, equals, _ in pairs):
        named = read_pairs(definition.function, ((name, text) for name, _, text in pairs))
    else:
        named = _json(
            sys.stdin.buffer.read(_LARGEST_INPUT + 1) if words == ["-"] else " ".join(words)
        )
    return definition.signature.converted(named)


def _json(text: str | bytes) -> dict[str, Any]:
    if len(text) > _LARGEST_INPUT:
        raise InvalidValue("the arguments are far above the 1 MiB that a job may hold")
    try:
        return json_object("the arguments", text)
    except InvalidValue as error:
        raise InvalidValue(
            f'{error}. Write \'{{"name": "value"}}\', with single quotes outside and double quotes '
            "inside, or name=value."
        ) from None
