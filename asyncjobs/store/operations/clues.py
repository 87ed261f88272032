"""SQL that cheaply rules out most jobs that a search does not want, and none that it does.

Stored text is ASCII JSON, in which "Ü" is `\\u00dc`, and neither store can fold its letter case. So
`LIKE` finds the candidates, and `core/content.py` decides.
"""

import json
import unicodedata
from collections.abc import Callable, Iterator
from typing import Any

from ...core import keys
from ...core.content import folded
from ...core.model import DONE, Content

# Letters that are neither the upper nor the lower case of what they fold to: sharp s, Turkish's
# dotted and dotless i, final sigma and micro. Rarer ones are found where they were typed.
_IRREGULAR = "\u00df\u1e9e\u0130\u0131\u03c2\u00b5"
_ARGUMENTS = """CASE WHEN arguments <> '' THEN {0} ELSE
    (SELECT {0} FROM asyncjobs_arguments AS large WHERE large.job = job.id) END"""

# Gives SQL that is true of a column that may hold what is wanted.
_Test = Callable[[str], str]


class Clues:
    """`sql` speaks of the table `job`, and takes `parameters`."""

    def __init__(self, content: Content | None) -> None:
        self.parameters: dict[str, Any] = {}
        self.sql = "true" if content is None else " AND ".join(self._terms(content))

    def _terms(self, content: Content) -> Iterator[str]:
        if content.key is not None:
            listed = ", ".join(map(self._bound, keys.spellings(content.key)))
            yield f"(unique_key || '' IN ({listed}) OR idempotency_key || '' IN ({listed}))"
        for name, text in content.metadata:
            yield self._like("metadata", _literal(f"{json.dumps(name)}: {json.dumps(text)}"))
        for name, values in content.where:
            patterns = [each for value in values for each in _argument_patterns(name, value)]
            either = " OR ".join(self._like("arguments", each) for each in patterns)
            # One pass over the text rules out most rows, however many patterns there are.
            yield _ARGUMENTS.format(f"({self._shared(values)} AND ({either}))")
        if content.search is not None:
            has = self._has_text(content.search)
            places = [
                _ARGUMENTS.format(has("arguments")),
                *(
                    f"{column} IS NOT NULL AND {has(column)}"
                    for column in ("unique_key", "idempotency_key", "group_key")
                ),
                f"history IS NOT NULL AND +state <> {DONE} AND {has('history')}",
            ]
            yield f"({' OR '.join(places)})"

    def _shared(self, values: tuple[Any, ...]) -> str:
        spelled = {_first_text(value) for value in values}
        return self._like("arguments", spelled.pop()) if len(spelled) == 1 else "true"

    def _has_text(self, search: str) -> _Test:
        wanted = folded(search)
        # An accent may be stored as a character of its own.
        forms = {wanted, *(unicodedata.normalize(form, wanted) for form in ("NFC", "NFD"))}
        patterns = ["".join(map(_in_any_case, form)) for form in sorted(forms)]
        typed = {case for each in search for case in (each, each.lower(), each.upper())}
        replaced = [
            (self._bound(_escaped(letter)), self._bound(_escaped(plain)))
            for letter in sorted(typed.union(_IRREGULAR))
            if len(letter) == 1
            and letter not in _cases(plain := folded(letter))
            and (plain in wanted or wanted[0] in plain or wanted[-1] in plain)
        ]
        has_case = any(each.isascii() and each.isalpha() for form in forms for each in form)

        def contains(text: str) -> str:
            lowered = f"lower({text})" if has_case else text
            return " OR ".join(self._like(lowered, pattern) for pattern in patterns)

        def has(column: str) -> str:
            if not replaced:
                return f"({contains(column)})"
            regular = column
            for letter, plain in replaced:
                regular = f"replace({regular}, {letter}, {plain})"
            has_escapes = self._like(column, "\\u")
            return f"({contains(column)} OR {has_escapes} AND ({contains(regular)}))"

        return has

    def _like(self, text: str, pattern: str) -> str:
        return f"{text} LIKE {self._bound(f'%{pattern}%')} ESCAPE '!'"

    def _bound(self, value: str) -> str:
        name = f"clue{len(self.parameters)}"
        self.parameters[name] = value
        return f":{name}"


def _escaped(text: str) -> str:
    return json.dumps(text)[1:-1]


def _literal(text: str) -> str:
    """The pattern for just this text."""
    return text.replace("!", "!!").replace("%", "!%").replace("_", "!_")


def _cases(letter: str) -> set[str]:
    return {each for each in (letter, letter.lower(), letter.upper()) if len(each) == 1}


def _in_any_case(letter: str) -> str:
    """The pattern for a folded character, in text whose ASCII is in lower case."""
    if letter.isascii():
        # In a Turkish database, the lower case of I is not i.
        return "_" if letter == "i" else _literal(_escaped(letter))
    width = len(_escaped(letter))
    spellings = [each for each in map(_escaped, _cases(letter)) if len(each) == width]
    return "".join(at[0] if len(set(at)) == 1 else "_" for at in zip(*spellings, strict=True))


def _argument_patterns(name: str, value: Any) -> list[str]:
    start = _literal(f"{json.dumps(name)}:")
    if isinstance(value, list | dict):
        return [f"{start}%{_first_text(value)}"]
    text = _scalar(value)
    # 1 must not bring up every number that begins with 1, but may be stored as 1.0.
    ends = (",", "}", ".0") if type(value) in (int, float) else ("",)
    return [*(start + text + end for end in ends), f'{start}{{"$%{text}']


def _first_text(value: Any) -> str:
    """A pattern that is somewhere in this value, however it is stored."""
    if isinstance(value, list | dict):
        return _first_text(next(iter(value.values() if isinstance(value, dict) else value), ""))
    return _scalar(value).removeprefix('"').removesuffix('"')


def _scalar(value: Any) -> str:
    is_whole = isinstance(value, float) and repr(value).endswith(".0")
    return _literal(json.dumps(int(value) if is_whole else value))
