"""Keeps Alembic's `revision --autogenerate` from dropping the queue's tables.

Alembic 1.18 and later load `plugin` by themselves, through an entry point. Older versions need
`include_name`.
"""

import warnings
from collections.abc import Iterator
from types import ModuleType
from typing import Any, Self

_PREFIX = "asyncjobs_"


def include_name(name: str | None, type_: str, parent_names: object) -> bool:
    """Give this to `context.configure(include_name=...)` to hide the queue's tables."""
    return not (type_ == "table" and name is not None and name.startswith(_PREFIX))


class _Plugin(ModuleType):
    """Alembic now expects a module, but 1.18 iterates over what it loads, so this is both."""

    def __iter__(self) -> Iterator[Self]:
        yield self

    def setup(self, plugin: Any) -> None:
        from alembic.util import DispatchPriority

        plugin.add_autogenerate_comparator(_keep_tables, "schema", priority=DispatchPriority.LAST)
        # Alembic still reads the tables first, and SQLAlchemy cannot read such indexes on SQLite.
        warnings.filterwarnings("ignore", f"Skipped .* expression-based index {_PREFIX}")


def _keep_tables(context: Any, upgrade: Any, schemas: object) -> Any:
    """Remove the operations that drop a table of the queue or its indexes."""
    from alembic.operations.ops import DropTableOp
    from alembic.util import PriorityDispatchResult

    kept = {
        (each.schema, each.table_name)
        for each in upgrade.ops
        if isinstance(each, DropTableOp) and each.table_name.startswith(_PREFIX)
    }
    upgrade.ops[:] = [
        each
        for each in upgrade.ops
        if (getattr(each, "schema", None), getattr(each, "table_name", None)) not in kept
    ]
    return PriorityDispatchResult.CONTINUE


plugin = _Plugin(__name__)
