"""Removing a task that the code no longer has."""

from shlex import quote

from ..core.errors import InvalidValue
from ..core.model import CANCELLED, DONE, FAILED, STATES, JobFilter
from ..engine.session import Session
from ..store.base import Store
from ..store.operations.chunker import Chunker
from ..store.operations.maintenance import bulk, forgetting
from ..store.operations.recovery import stuck
from ..store.operations.reports import inspection
from .wording import amount


async def forget(session: Session, task: int, named: str) -> int:
    """Returns how many ended jobs it deleted. If it is interrupted, it can be called again."""
    store, handle = session.store, session.catalog.handles[task]
    if task in session.catalog.definitions:
        raise InvalidValue(
            f"this program defines {handle}, so it was not forgotten: remove it from the code first"
        )
    named = named.strip()
    if named.casefold() != handle.casefold() and session.catalog.by_alias(named) == task:
        raise InvalidValue(
            f"{named} is only a former name of {handle}, so nothing was forgotten: to drop that "
            "name, remove it from aliases="
        )
    ended = JobFilter(task=task, states=(DONE, FAILED, CANCELLED))
    await _require_no_runner(store, task, handle)
    counts = (await store.read(inspection.counts)).get(task, [0] * len(STATES))
    if unfinished := sum(counts[:DONE]):
        raise InvalidValue(
            f"{handle} has {amount(unfinished, 'unfinished job')}, so it was not forgotten: if "
            f"nobody is to run any, first run `asyncjobs cancel --type {quote(handle)}`"
        )
    if (needed := sum(counts[DONE:]) - await bulk.count_purgeable(store, ended)) > 0:
        raise InvalidValue(
            f"{handle} has {amount(needed, 'job')} whose parent is not done and may yet read the "
            "outcome, so it was not forgotten: let the parent finish, or purge it"
        )
    await store.write(forgetting.stop_making_jobs, task)
    chunker = Chunker(store)
    while await chunker.write(lambda tx, _: forgetting.delete_some_schedules(tx, task)):
        pass
    deleted = await bulk.purge(store, ended)
    if not await store.write(forgetting.finish, task):
        raise InvalidValue(
            f"{handle} got a new job meanwhile, so it is still known, though its schedules and "
            "ended jobs are gone: stop whatever enqueues it, cancel that job, and forget it again"
        )
    await session.catalog.load()
    return deleted


async def _require_no_runner(store: Store, task: int, handle: str) -> None:
    census = await stuck.census(store)
    for runner in map(census.runners.__getitem__, census.silences):
        report = runner.parsed_report()
        if task in (*report.tasks, *report.other_tasks):
            raise InvalidValue(
                f"{handle} is defined by the live runner with pid {runner.pid} on {runner.host}, "
                "so it was not forgotten: remove it from the code, and restart that first"
            )
