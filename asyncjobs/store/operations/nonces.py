"""One-time values of internal requests, shared by every process so that a replay earns nothing."""

from ...core.model import SECOND
from ..sql import Change, Operation, Transaction


def spend(tx: Transaction, nonce: str, expires: int) -> Operation[bool]:
    """Whether this is the first use of `nonce`, which is remembered until it expires."""
    added = yield Change(
        "INSERT INTO asyncjobs_nonces VALUES (:nonce, :expires) ON CONFLICT DO NOTHING",
        nonce=nonce,
        expires=expires,
    )
    return bool(added)


def forget_expired(tx: Transaction) -> Operation[None]:
    """Delete old nonces, and the receipts that PostgreSQL's enqueues leave."""
    yield Change("DELETE FROM asyncjobs_nonces WHERE expires < :now", now=tx.now)
    # A receipt is of use only until its enqueue has returned.
    yield Change("DELETE FROM asyncjobs_receipts WHERE at < :old", old=tx.now - 3600 * SECOND)
