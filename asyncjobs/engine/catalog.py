"""A queue's tasks as its open database knows them."""

import asyncio
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from ..codec import decode_value
from ..core.errors import TaskNotFound
from ..core.model import JobRow
from ..core.reenable import Actions, Verdict, find_task
from ..core.task_row import TaskRow
from ..runtime.log import logger
from ..store.base import Store
from ..store.operations import tasks
from ..store.sql import Operation, Transaction
from . import secret_arguments
from .definition import Definition
from .other_programs import stored_options


class Catalog:
    """Registers the tasks that this program defines, and knows the id of each stored task."""

    def __init__(
        self,
        store: Store,
        defined: Mapping[str, Definition],
        actions: Actions | None,
        on_change: Callable[[], None],
    ) -> None:
        self._store = store
        self.defined = defined
        self._actions = actions
        self._on_change = on_change
        self._registering = asyncio.Lock()
        self._run_here: set[str] = set()
        # Made once for each handle, since that reads all of a function's annotations.
        self._rows: dict[str, TaskRow] = {}
        # These cover every stored task that has been seen, also those of other programs.
        self.ids: dict[str, int] = {}
        self.handles: dict[int, str] = {}
        self._by_alias: dict[str, int] = {}
        self._secrets: dict[int, frozenset[str]] = {}
        # The registered tasks of this program, and their ids by handle: see `Registered`.
        self.definitions: dict[int, Definition] = {}
        self.all_ids: dict[str, list[int]] = {}
        # Those of them whose stuck jobs the sweep leaves alone.
        self.never_rescued: set[int] = set()

    @property
    def is_complete(self) -> bool:
        """Whether every definition has its id. Tasks may be defined while the queue is open."""
        return len(self.all_ids) == len(self.defined)

    async def register(
        self, is_run_here: Callable[[Definition], bool] = lambda definition: False
    ) -> None:
        """Store the definitions that are new, and all options of those that this process runs."""
        while not self.is_complete or not self._run_here >= self._handles_of(is_run_here):
            async with self._registering:
                run_here = self._run_here | self._handles_of(is_run_here)
                if not self.is_complete or run_here != self._run_here:
                    await self._register(list(self.defined.values()), run_here)

    async def load(self) -> dict[int, TaskRow]:
        """Every stored task, also those that other programs define."""
        stored = await self._store.gather_read(_all_tasks, 0)
        if not stored.keys() >= {task for task, *_ in self.all_ids.values()}:
            # An operator forgot a task that this program still defines.
            async with self._registering:
                await self._register(list(self.defined.values()), self._run_here)
            stored = await self._store.read(tasks.load)
        self._learn(stored)
        return stored

    async def load_tasks_of(self, jobs: Iterable[JobRow]) -> None:
        """Another program's task may be new, or may have called an argument secret since."""
        if any(job.task not in self.definitions for job in jobs):
            await self.load()

    async def find(self, name: str | int) -> int:
        """The id of a stored task, from its handle, alias or id as typed. Raises `TaskNotFound`."""
        if name in self.ids:
            return self.ids[name]
        stored = await self.load()
        try:
            return find_task(name, {task: self.handles[task] for task in stored})
        except TaskNotFound:
            if (task := self.by_alias(str(name).strip())) is None:
                raise
            return task

    def by_alias(self, name: str) -> int | None:
        """The task that has this former name, in any letter case."""
        folded = {alias.casefold(): task for alias, task in self._by_alias.items()}
        return folded.get(name.casefold())

    def assume(self, task: int, handle: str, secret: frozenset[str]) -> None:
        """Know a task without asking the database, as a child process does from its runner."""
        self.handles.setdefault(task, handle)
        self._secrets.setdefault(task, secret)

    def shown(self, task: int, arguments: str) -> str:
        """Stored arguments without the secret ones. Call `load` first, to know the latest."""
        return secret_arguments.hidden(arguments, self._secrets[task])

    def decoded(self, task: int, arguments: str) -> dict[str, Any]:
        """Stored arguments by name, without the secret ones."""
        definition = self.definitions.get(task)
        decode = decode_value if definition is None else definition.signature.decode_arguments
        return secret_arguments.decoded(arguments, self._secrets[task], decode)

    def has_secrets(self, task: int) -> bool:
        return bool(self._secrets[task])

    def key_of(self, definition: Definition, arguments: str) -> str:
        """The key that `unique=True` takes from a call."""
        key = definition.signature.key_of(arguments)
        if self.has_secrets(self.ids[definition.handle]):
            return secret_arguments.key_for(key, self._store.secret)
        return key

    def _handles_of(self, is_run_here: Callable[[Definition], bool]) -> set[str]:
        return {handle for handle, definition in self.defined.items() if is_run_here(definition)}

    async def _register(self, definitions: list[Definition], run_here: set[str]) -> None:
        defined = [
            tasks.Registration(self._row_of(each), each.schedule, each.handle in run_here)
            for each in definitions
        ]

        def unchanged(tx: Transaction) -> Operation[tasks.Registered | None]:
            stored = yield from tasks.load(tx)
            registered = tasks.as_registered(stored, defined, self._actions, tx.now)
            return registered if registered.tasks == stored else None

        # Mostly nothing is new, and opening then needs no write lock.
        registered = await self._store.read(unchanged)
        stored, ids = registered or await self._store.write(tasks.register, defined, self._actions)
        is_first = not self.definitions
        self._run_here = run_here
        self.all_ids = ids
        self.definitions = {task: each for each in definitions for task in ids[each.handle]}
        self._learn(stored)
        self.never_rescued = {
            task for task in self.definitions if stored[task].verdict == Verdict.LEAVE
        }
        if is_first:
            self._log_rescue_rules()
        self._on_change()

    def _row_of(self, definition: Definition) -> TaskRow:
        if definition.handle not in self._rows:
            row = definition.as_row()._replace(options=stored_options(definition))
            self._rows[definition.handle] = row
        return self._rows[definition.handle]

    def _learn(self, stored: dict[int, TaskRow]) -> None:
        # A forgotten task loses its names, but snapshots of its jobs still need its handle.
        self.ids = {name: task for name, task in self.ids.items() if task in stored}
        self._by_alias = {name: task for name, task in self._by_alias.items() if task in stored}
        for task in stored.values():
            self.ids[task.handle] = task.id
            self.handles[task.id] = task.handle
            self._by_alias |= dict.fromkeys(task.alias_names, task.id)
            self._secrets[task.id] = task.secret_names | self._secrets.get(task.id, frozenset())
        # Another release may have renamed a task, which keeps its name in this program.
        for handle, (task_id, *_) in self.all_ids.items():
            self.ids[handle], self.handles[task_id] = task_id, handle

    def _log_rescue_rules(self) -> None:
        if self._actions is not None:
            for message in self._actions.select(self.handles).skipped:
                logger.warning("the configured re-enable list: %s", message)
        if self.never_rescued:
            logger.warning(
                "interrupted jobs of %s will not be rescued: they stay running until an operator "
                "re-enables or cancels them",
                ", ".join(self.handles[task] for task in sorted(self.never_rescued)),
            )


def _all_tasks(tx: Transaction, callers: Sequence[int]) -> Operation[dict[int, dict[int, TaskRow]]]:
    """The same answer for all, since pages that use other programs' tasks each ask for it."""
    return dict.fromkeys(callers, (yield from tasks.load(tx)))
