"""A queue's tasks as its open database knows them."""

import asyncio
from collections.abc import Callable, Mapping

from ..core.reenable import Actions, Verdict, find_task
from ..core.task_row import TaskRow
from ..runtime.log import logger
from ..store.base import Store
from ..store.operations import tasks
from ..store.sql import Operation, Transaction
from .definition import Definition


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
        self._defined = defined
        self._actions = actions
        self._on_change = on_change
        self._registering = asyncio.Lock()
        self._run_here: set[str] = set()
        # These two cover every stored task that has been seen, also those of other programs.
        self.ids: dict[str, int] = {}
        self.handles: dict[int, str] = {}
        # The registered tasks of this program.
        self.definitions: dict[int, Definition] = {}
        # Those of them whose stuck jobs the sweep leaves alone.
        self.never_rescued: set[int] = set()

    @property
    def is_complete(self) -> bool:
        """Whether every definition has its id. Tasks may be defined while the queue is open."""
        return len(self.definitions) == len(self._defined)

    async def register(
        self, is_run_here: Callable[[Definition], bool] = lambda definition: False
    ) -> None:
        """Store the definitions that are new, and all options of those that this process runs."""
        while not self.is_complete or not self._run_here >= self._handles_of(is_run_here):
            async with self._registering:
                run_here = self._run_here | self._handles_of(is_run_here)
                if not self.is_complete or run_here != self._run_here:
                    await self._register(list(self._defined.values()), run_here)

    async def load(self) -> dict[int, TaskRow]:
        """Every stored task, also those that other programs define."""
        stored = await self._store.read(tasks.load)
        self._learn(stored)
        return stored

    async def find(self, name: str | int) -> int:
        """The id of a stored task, from its handle or id as typed. Raises `TaskNotFound`."""
        if name not in self.ids:
            await self.load()
        return find_task(name, self.handles)

    def _handles_of(self, is_run_here: Callable[[Definition], bool]) -> set[str]:
        return {handle for handle, definition in self._defined.items() if is_run_here(definition)}

    async def _register(self, definitions: list[Definition], run_here: set[str]) -> None:
        defined = [
            tasks.Registration(each.as_row(), each.schedule, each.handle in run_here)
            for each in definitions
        ]

        def unchanged(tx: Transaction) -> Operation[dict[int, TaskRow] | None]:
            stored = yield from tasks.load(tx)
            registered = tasks.as_registered(stored, defined, self._actions, tx.now)
            return stored if registered == stored else None

        # Mostly nothing is new, and opening then needs no write lock.
        stored = await self._store.read(unchanged)
        if stored is None:
            stored = await self._store.write(tasks.register, defined, self._actions)
        is_first = not self.definitions
        self._learn(stored)
        self._run_here = run_here
        self.definitions = {self.ids[definition.handle]: definition for definition in definitions}
        self.never_rescued = {
            task for task in self.definitions if stored[task].verdict == Verdict.LEAVE
        }
        if is_first:
            self._log_rescue_rules()
        self._on_change()

    def _learn(self, stored: dict[int, TaskRow]) -> None:
        for task in stored.values():
            self.ids[task.handle] = task.id
            self.handles[task.id] = task.handle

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
