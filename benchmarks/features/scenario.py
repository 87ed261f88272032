"""What a scenario is, and what the kinds of scenario share."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

from ..harness import Sample
from ..processes import Child
from ..stores import Backlog, Stores

MILLION = 1_000_000


@dataclass(frozen=True)
class Bench:
    """Where a scenario runs, and how large it is."""

    stores: Stores
    scale: float
    uvloop: bool = False

    def size(self, full: int) -> int:
        return max(2, int(full * self.scale))

    def million(self, delay: float = 0) -> str:
        """A database with a million jobs waiting, shared because it is slow to fill."""
        return self.stores.shared(Backlog(self.size(MILLION), delay))

    def child(self) -> Child:
        return Child(_uvloop if self.uvloop else None, self.stores.environment)

    def alone(self, function: Callable[..., Awaitable[Sample]], *arguments: Any) -> Sample:
        """Call a function in a fresh process, with an empty database as its first argument."""
        with self.stores.fresh() as database, self.child() as child:
            return child.call(function, database, *arguments)


Measure = Callable[[Bench], Sample]


@dataclass(frozen=True)
class Scenario:
    """A measurement, the scenario that it is compared with, and the optional modules it needs."""

    measure: Measure
    baseline: str | None = None
    modules: tuple[str, ...] = ()


def _uvloop() -> asyncio.AbstractEventLoop:
    import uvloop

    return uvloop.new_event_loop()


def variants(name: str, measure: Measure) -> dict[str, Scenario]:
    """The scenario of that name again on uvloop, and on a disk that takes 5 ms a sync."""
    return {
        f"{name}-uvloop": Scenario(
            lambda bench: measure(Bench(bench.stores, bench.scale, uvloop=True)), name, ("uvloop",)
        ),
        f"{name}-slow-disk": Scenario(
            lambda bench: measure(Bench(bench.stores.on_slow_disk, bench.scale)), name
        ),
    }
