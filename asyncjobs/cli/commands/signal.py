"""`asyncjobs signal`."""

import json
from argparse import Namespace

from ...codec.conversion import json_value
from ...core import transitions
from ...core.errors import InvalidValue, did_you_mean
from .. import one_job, terminal
from ..target import opened


async def signal(args: Namespace) -> int:
    value = _value(args.value)
    async with opened(args) as target:
        job = await one_job.existing(target, args.id)
        if not await job.signal(args.name, value):
            terminal.note(f"Job {job.id} ({job.task}) has ended, so nothing was sent.")
            return 1
    terminal.say(f"Sent {args.name!r} to job {job.id} ({job.task}).")
    waits = transitions.waits_of(job.row)
    awaited = [json.loads(name) for name in waits.signals] if waits else []
    if waits and args.name not in awaited:
        terminal.note(
            f"It is kept until the job asks for it. Now the job waits for {waits.words}"
            + (did_you_mean(args.name, awaited) or ".")
        )
    return 0


def _value(text: str) -> object:
    try:
        return json_value("the value", text)
    except InvalidValue as error:
        raise InvalidValue(
            f"""{error}. Write '{{"by": "ada"}}', 7, true or '"some text"', with single quotes """
            "outside and double quotes inside."
        ) from None
