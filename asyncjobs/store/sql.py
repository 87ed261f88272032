"""How queue operations are written once for every database.

An operation is a generator that yields statements and is sent their answers. It does no I/O, so
SQLite can run a whole transaction in one thread hop and PostgreSQL can await each statement. An
operation may be run again after a conflict, so it changes nothing but the database.

Statements are in the SQL that both databases share, with these conventions:

- `:name` is a parameter. A list follows `IN`, and `Rows` stands where a table would.
- `FOR UPDATE`, with any `OF` and `SKIP LOCKED`, is dropped on SQLite, which has one writer.
- `octet_length(column)` gives the bytes of a text, where `length` would count its characters.
- States are literals, because a bound state cannot use a partial index.
- `+column` keeps a planner from choosing that column's index.
- `ORDER BY ... LIMIT 1` stands for `min()`, for which PostgreSQL may read a whole index.
- A list holds integers, and a column of `Rows` that holds anything else is named as in the schema.
- A stored value, such as a result, is written only through a column of `Rows`.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Collection, Generator, Iterator, Sequence
from typing import Any, Generic, NamedTuple, TypeVar, cast

T = TypeVar("T")
P = TypeVar("P")

# Rows per statement. It bounds memory, and how long the GIL is held at a time.
CHUNK = 2000


class Rows:
    """A table as a parameter, given by column. It has at least one row."""

    __slots__ = ("columns",)

    def __init__(self, /, **columns: Sequence[Any]) -> None:
        self.columns = columns

    @classmethod
    def of(cls, records: Sequence[Any], names: Sequence[str] = ()) -> "Rows":
        """From tuples with these `names`, or from named tuples of one class."""
        names = names or records[0]._fields
        return cls(**dict(zip(names, zip(*records, strict=True), strict=True)))


class Statement:
    """SQL with its parameters. `bulky` says that its rows hold large texts."""

    __slots__ = ("bulky", "parameters", "sql")

    def __init__(self, sql: str, /, *, bulky: bool = False, **parameters: Any) -> None:
        self.sql = sql
        self.parameters = parameters
        self.bulky = bulky


class Query(Statement):
    """Answered with a list of rows, each a sequence."""

    __slots__ = ()


class Change(Statement):
    """Answered with the number of rows changed."""

    __slots__ = ()


class Deferred(Change):
    """A change of so many `rows` whose answer is not used, and whose parameters are all integers.

    A store may hold it back until the commit, or until a statement whose SQL contains
    `matters_to`. By default that is any statement.
    """

    __slots__ = ("matters_to", "rows")

    def __init__(self, sql: str, /, *, rows: int, matters_to: str = "", **parameters: Any) -> None:
        super().__init__(sql, **parameters)
        self.rows = rows
        self.matters_to = matters_to


class Insert(Statement):
    """An `INSERT` into the jobs table, answered with the new ids in the order of its rows.

    If `large` is not `None`, the operation does nothing more than to store those arguments, each
    given with the position of its job. A store may then do both in one statement, which commits.
    """

    __slots__ = ("large",)

    def __init__(self, sql: str, large: Sequence[tuple[int, str]] | None, fresh: Rows) -> None:
        self.sql = sql
        self.parameters = {"fresh": fresh}
        self.bulky = False
        self.large = large


Operation = Generator[Statement, Any, T]


class Partial(NamedTuple, Generic[P, T]):
    """The results of the parts that were written, and the parts that were not."""

    results: list[T]
    # Another transaction holds a key or a row that each of these needs.
    held: list[P]
    # Finding more of those would have held up the commit for too long.
    untried: list[P]


class Transaction(ABC):
    """What an operation may ask of its database, beyond shared SQL."""

    # The store's clock when the transaction began.
    now: int
    # The same moment on a clock that is never set, for measuring a runner's silence.
    steady: int
    # Whether it can hold any character. If not, the store writes values as ASCII.
    is_unicode = True
    # Whether `around_locks` may leave parts out.
    expects_locks = False
    # Whether it is on an app's connection, but commits at once as the app has no transaction.
    autocommits = False
    # Among up to so many tasks, `first_ready` finds as many jobs as it is asked for.
    widest_search = math.inf
    # What `retry_later` was given.
    follow_ups: tuple["Work[None]", ...] = ()

    def retry_later(self, work: "Work[None]") -> None:
        """If this transaction commits, have later commits try `work` until it meets no lock."""
        self.follow_ups += (work,)

    def around_locks(
        self,
        parts: Sequence[P],
        operation: Callable[[Sequence[P]], Operation[list[T]]],
        size: Callable[[P], int] = lambda part: 1,
    ) -> Operation[Partial[P, T]]:
        """Run `operation` on the parts, except those that would wait for an app's transaction.

        It may be run on a few at a time. `size` says how many rows a part may lock.
        """
        return Partial((yield from operation(parts)) if parts else [], [], [])

    def assume_keys_are_free(self) -> bool:
        """Whether new jobs may be inserted with no look for their unique and idempotency keys.

        If so, the store looks as it inserts, and starts the operation again if one is taken.
        """
        return False

    def took_needless_lock(self) -> None:  # noqa: B027 - most transactions end at once anyway
        """Called when a row changed while this waited for its lock, and is no longer needed."""

    @abstractmethod
    def lock_queue(self) -> Operation[None]:
        """Take the queue's lock, which one transaction holds at a time, until this one ends.

        Operations that decide from more than the rows they lock call this first: tasks' limits,
        children, failures and operators' changes. Plain jobs never do, nor do keys and groups.
        """

    def wait_briefly(self) -> Operation[None]:
        """Call this before a write that an app's open transaction may hold up, as of a key.

        If it does, this transaction starts again, and uses `around_locks`.
        """
        yield from ()

    def try_locks(self, names: Sequence[str]) -> Operation[Collection[str]]:
        """Lock these names until this transaction ends. Returns those that nobody else held."""
        yield from ()
        return names

    def may_write(self) -> Operation[bool]:
        """False for a database user who is only meant to read."""
        yield from ()
        return True

    @abstractmethod
    def for_each_line(self, search: str, table: str = "asyncjobs_jobs") -> str:
        """SQL from `FROM` to a first condition: each `line` of `:lines`, with the rows `found`.

        `search` is what follows `WHERE`, and has a `LIMIT`. As a plain join, a planner may read
        the whole table for each line.
        """

    @abstractmethod
    def first_ready(self, condition: str, task_count: int) -> str:
        """SQL for the ids of the first `:limit` queued jobs of `:tasks`, locked for this claim.

        `condition` speaks of `job` and is empty or starts with `AND`. The order is by higher
        priority, then `run_at`, then id. Among more tasks than `widest_search`, it may stop early.
        """

    def for_each_task(self, search: str) -> str | None:
        """SQL that runs a search of one task for each row of `:each`, if that saves round trips.

        Each row gives the `task` for `:tasks`, and the `most` for `:limit`.
        """
        return None


Work = Callable[[Transaction], Operation[T]]


async def run(operation: Operation[T], answer: Callable[[Statement], Awaitable[Any]]) -> T:
    """Run an operation on a driver whose statements are awaited."""
    answered = None
    while True:
        try:
            statement = operation.send(answered)
        except StopIteration as finished:
            return cast(T, finished.value)
        answered = await answer(statement)


def nothing(tx: Transaction) -> Operation[None]:
    """An operation for waiting until the writes before it are committed."""
    yield from ()


def varies(cells: Sequence[Any]) -> bool:
    """Whether a column has more than one value. Most have not, and can then be bound once."""
    return cells[0] != cells[-1] or cells.count(cells[0]) < len(cells)


def chunks(items: Sequence[T], size: int = CHUNK) -> Iterator[Sequence[T]]:
    return (items[start : start + size] for start in range(0, len(items), size))
