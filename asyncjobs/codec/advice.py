"""What to write instead of a value that cannot be stored."""

import enum
from collections.abc import Iterable, Mapping

from ..core.standard import converter_for, lineage
from .shapes import is_orm_row, shape_of

_FOR_A_ROW = "a row of the database; pass its primary key, and load it in the job"
_FOR_A_SECRET = "which would be stored as plain text; read the secret in the job"
_FOR_A_RECORD = "which is read by name and by position; pass dict(row) or tuple(row)"
_FOR_A_SESSION = "which belongs to its caller; open one in the job"
_BY_NAME = {
    "asyncjobs.Job": "a snapshot of a job; pass its .id",
    "asyncpg.Record": _FOR_A_RECORD,
    "psycopg2.DictRow": _FOR_A_RECORD,
    "sqlite3.Row": _FOR_A_RECORD,
    "sqlalchemy.Row": "which is read by name and by position; pass row._asdict() or tuple(row)",
    "sqlalchemy.Session": _FOR_A_SESSION,
    "sqlalchemy.AsyncSession": _FOR_A_SESSION,
    **dict.fromkeys(
        ("asyncpg.Range", "psycopg.Range", "psycopg2.Range", "sqlalchemy.Range"),
        "which has no stored form; pass its .lower and .upper",
    ),
    "asyncpg.BitString": "which has no stored form; pass its .as_string()",
    "django.MultiValueDict": "which has several values for a key; pass .dict() or dict(v.lists())",
    "django.QuerySet": 'a query; pass the ids, as in list(query.values_list("pk", flat=True))',
    "django.LazyObject": "which stands for another object, such as request.user; pass its .pk",
    "django.FieldFile": "a file; pass its .name",
    "numpy.ndarray": "which has no stored form; pass its .tolist()",
    "pandas.NaTType": "which cannot come back equal; use None",
    "pendulum.Duration": "whose months have no fixed length; give it in days",
    "dateutil.relativedelta": "which has no stored form; pass a timedelta, or the resulting date",
}
_ANNOTATE = (
    "which the task's annotations do not name; annotate with that very class, "
    "defined or imported at run time at the top level of the task's module"
)


def advice(kind: type, has_annotations: bool) -> str:
    """The rest of a sentence that begins "it is of type X, "."""
    if is_orm_row(kind):
        return _FOR_A_ROW
    for name in lineage(kind):
        if name in _BY_NAME:
            return _BY_NAME[name]
    if hasattr(kind, "get_secret_value"):
        return _FOR_A_SECRET
    if converter_for(kind):
        return "which holds more than a standard value does; convert or round it yourself"
    conversion = _conversion(kind)
    if has_annotations and shape_of(kind):
        return f"{_ANNOTATE}, or pass {conversion}" if conversion else _ANNOTATE
    if conversion:
        return f"which has no stored form here; pass {conversion}"
    return "which has no stored form here; use plain data, such as a dict or an id"


def _conversion(kind: type) -> str | None:
    if issubclass(kind, enum.Enum):
        return "its .value"
    if issubclass(kind, tuple):
        return "tuple(value)"
    if issubclass(kind, Mapping):
        return "dict(value)"
    if hasattr(kind, "__fspath__"):
        return "pathlib.Path(value)"
    if kind.__module__.partition(".")[0] in ("ipaddress", "yarl"):
        return "str(value)"
    return "list(value)" if issubclass(kind, Iterable) and not shape_of(kind) else None
