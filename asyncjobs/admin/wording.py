"""Amounts and lengths of time, in the words of messages for operators."""

_UNITS = (("d", 86400), ("h", 3600), ("min", 60))


def amount(number: int, noun: str) -> str:
    """Such as `1 job` or `1,200 jobs`."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def task_or_group(handle: str, group: str | None) -> str:
    """To begin a sentence with."""
    return handle if group is None else f"The group {group!r} of {handle}"


def span(seconds: float) -> str:
    """A rough length of time, such as `40 s` or `3 h`."""
    for unit, length in _UNITS:
        if seconds >= 2 * length:
            return f"{seconds / length:.0f} {unit}"
    return f"{max(seconds, 0):.0f} s"
