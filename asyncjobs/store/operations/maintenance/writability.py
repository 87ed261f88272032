"""Whether the database takes writes just now, which reading it cannot tell."""

import asyncio
import secrets

from ....core.errors import StoreError, for_operators
from ...base import Store
from ...sql import Change, Operation, Transaction

# A write that takes longer than this, in seconds, is taken for one that will fail.
LONGEST_WAIT = 2.0
# Enough to need new pages, since a full disk may still have room inside old ones.
_TRIAL_BYTES = 2**15


async def problem(store: Store) -> str | None:
    """Why a write fails or hangs, or `None` if it does not. It leaves nothing behind."""
    try:
        await asyncio.wait_for(store.write(_trial), LONGEST_WAIT)
    except TimeoutError:
        return f"{store.name} has kept a write waiting for {LONGEST_WAIT:g} s: it is locked or slow"
    except StoreError as error:
        return for_operators(error)
    return None


def _trial(tx: Transaction) -> Operation[None]:
    if (yield from tx.may_write()):
        # No job has a negative id.
        job, text = -1 - secrets.randbits(62), secrets.token_hex(_TRIAL_BYTES // 2)
        yield Change("INSERT INTO asyncjobs_arguments VALUES (:job, :text)", job=job, text=text)
        yield Change("DELETE FROM asyncjobs_arguments WHERE job = :job", job=job)
