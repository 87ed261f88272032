"""SQL that cheaply rules out most jobs that a search does not want, and none that it does.

Stored text is JSON, in which "Ü" may be `\\u00dc`, and always is outside the arguments. Neither
store can fold its letter case. So `LIKE` finds the candidates, and `core/content.py` decides.
"""

import json
import unicodedata
from collections.abc import Callable, Collection, Iterable, Iterator
from itertools import groupby
from typing import Any

from ....core import json_text, keys
from ....core.content import folded
from ....core.model import DONE, Content

# Letters that are neither the upper nor the lower case of what they fold to: sharp s, Turkish's
# dotted and dotless i, final sigma and micro. Rarer ones are found where they were typed.
_IRREGULAR = "\u00df\u1e9e\u0130\u0131\u03c2\u00b5"
# The accents that Windows' Vietnamese keyboard keeps apart from a letter and its other accent.
_TONES = "\u0300\u0301\u0303\u0309\u0323"
# Not a CASE: SQLite stops early in a condition, but computes the whole of a value.
_ARGUMENTS = """(arguments <> '' AND {0} OR arguments = '' AND (
    SELECT 1 FROM asyncjobs_arguments AS large WHERE large.job = job.id AND {0}
) IS NOT NULL)"""
# Each costs a pass over the text, and a few letters rule out nearly as much as all of them.
_MOST_LOWERED = 4
# Fewer characters than this are in most rows.
_FEWEST_TELLING = 3

# Gives the JSON of a value.
_Spelling = Callable[[Any], str]


class Prefilter:
    """`sql` speaks of the table `job`, and takes `parameters`."""

    def __init__(self, content: Content | None, is_unicode: bool) -> None:
        self._is_unicode = is_unicode
        self._spellings: list[_Spelling] = (
            [json.dumps, json_text.dumps] if is_unicode else [json.dumps]
        )
        self.parameters: dict[str, Any] = {}
        self.sql = "true" if content is None else " AND ".join(self._terms(content))

    def _terms(self, content: Content) -> Iterator[str]:
        if content.key is not None:
            listed = ", ".join(map(self._bound, keys.spellings(content.key)))
            yield f"(unique_key || '' IN ({listed}) OR idempotency_key || '' IN ({listed}))"
        for name, text in content.metadata:
            yield self._like("metadata", _literal(f"{json.dumps(name)}: {json.dumps(text)}"))
        for name, values in content.where:
            yield _ARGUMENTS.format(self._has_argument(name, values))
        if content.search is not None:
            yield f"({' OR '.join(self._has_text(content.search))})"

    def _has_argument(self, name: str, values: tuple[Any, ...]) -> str:
        patterns = {
            pattern
            for spell in self._spellings
            for value in values
            for pattern in _argument_patterns(name, value, spell)
        }
        firsts = {_first_text(value, spell) for spell in self._spellings for value in values}
        either = self._like_any("arguments", patterns)
        if len(firsts) > len({_first_text(values[0], spell) for spell in self._spellings}):
            return either
        # One pass over the text rules out most rows, however many patterns there are.
        return f"({self._like_any('arguments', firsts)} AND {either})"

    def _has_text(self, search: str) -> Iterator[str]:
        wanted = folded(search)
        forms = sorted(_accent_forms(search, wanted))
        letters = dict.fromkeys("".join(forms))
        typed = {case for each in search for case in (each, each.lower(), each.upper())}
        irregular = {
            letter: plain
            for letter in sorted(typed.union(_IRREGULAR))
            if len(letter) == 1
            and letter not in _cases(plain := folded(letter))
            and (plain in wanted or wanted[0] in plain or wanted[-1] in plain)
        }
        has_case = any(each.isascii() and each.isalpha() for each in letters)
        escaped = ["".join(map(_escaped_in_any_case, form)) for form in forms]

        def contains(text: str, patterns: list[str]) -> str:
            return self._like_any(f"lower({text})" if has_case else text, patterns)

        def in_ascii(column: str) -> str:
            if not irregular:
                return contains(column, escaped)
            regular = contains(self._replaced(column, irregular, json.dumps), escaped)
            has_escapes = self._like(column, "\\u")
            return f"({contains(column, escaped)} OR {has_escapes} AND {regular})"

        in_arguments = in_ascii("arguments")
        if self._is_unicode and (irregular or not wanted.isascii()):
            lowered = _to_lower_case(letters)
            patterns = [
                "".join(_unescaped_in_any_case(each, lowered.values()) for each in form)
                for form in forms
            ]
            regular = self._replaced("arguments", irregular | lowered, json_text.dumps)
            is_unescaped = "octet_length(arguments) > length(arguments)"
            in_arguments = f"({is_unescaped} AND {contains(regular, patterns)} OR {in_arguments})"
        if irregular or not wanted.isascii():
            # Replacing letters is slow, and the characters around them rule out most rows.
            parts = _spelled_one_way(wanted, "".join(irregular.values()))
            if len("".join(parts)) >= _FEWEST_TELLING:
                in_arguments = f"({contains('arguments', ['%'.join(parts)])} AND {in_arguments})"
        yield _ARGUMENTS.format(in_arguments)
        for column in ("unique_key", "idempotency_key", "group_key"):
            yield f"{column} IS NOT NULL AND {in_ascii(column)}"
        yield f"history IS NOT NULL AND +state <> {DONE} AND {in_ascii('history')}"

    def _replaced(self, text: str, replacements: dict[str, str], spell: _Spelling) -> str:
        for pair in replacements.items():
            old, new = (self._bound(spell(each)[1:-1]) for each in pair)
            text = f"replace({text}, {old}, {new})"
        return text

    def _like_any(self, text: str, patterns: Iterable[str]) -> str:
        return f"({' OR '.join(self._like(text, pattern) for pattern in sorted(patterns))})"

    def _like(self, text: str, pattern: str) -> str:
        return f"{text} LIKE {self._bound(f'%{pattern}%')} ESCAPE '!'"

    def _bound(self, value: str) -> str:
        name = f"text{len(self.parameters)}"
        self.parameters[name] = value
        return f":{name}"


def _accent_forms(search: str, wanted: str) -> set[str]:
    """The usual ways to store a folded text, in which an accent may be a character of its own."""
    whole, apart = (unicodedata.normalize(form, wanted) for form in ("NFC", "NFD"))
    as_typed = "".join(map(folded, search))
    return {wanted, whole, apart, as_typed, "".join(map(_with_tone_apart, whole))}


def _with_tone_apart(letter: str) -> str:
    parts = unicodedata.normalize("NFD", letter)
    tones = "".join(each for each in parts if each in _TONES)
    return unicodedata.normalize("NFC", parts.replace(tones, "")) + tones


def _escaped(text: str) -> str:
    return json.dumps(text)[1:-1]


def _literal(text: str) -> str:
    """The pattern for just this text."""
    return text.replace("!", "!!").replace("%", "!%").replace("_", "!_")


def _cases(letter: str) -> set[str]:
    return {each for each in (letter, letter.lower(), letter.upper()) if len(each) == 1}


def _escaped_in_any_case(letter: str) -> str:
    """The pattern for a folded character, in text whose ASCII is in lower case."""
    if letter.isascii():
        # In a Turkish database, the lower case of I is not i.
        return "_" if letter == "i" else _literal(_escaped(letter))
    width = len(_escaped(letter))
    spellings = [each for each in map(_escaped, _cases(letter)) if len(each) == width]
    return "".join(at[0] if len(set(at)) == 1 else "_" for at in zip(*spellings, strict=True))


def _spelled_one_way(wanted: str, uncertain: str) -> list[str]:
    """Patterns for the runs of ASCII in a folded text, between its `uncertain` letters."""
    runs = groupby(
        unicodedata.normalize("NFC", wanted), lambda each: each.isascii() and each not in uncertain
    )
    return ["".join(map(_escaped_in_any_case, run)) for is_certain, run in runs if is_certain]


def _to_lower_case(letters: Iterable[str]) -> dict[str, str]:
    """For the first few of these letters that are not ASCII: each by its upper case."""
    pairs = [
        (upper, letter)
        for letter in letters
        if not letter.isascii() and letter == letter.lower()
        for upper in _cases(letter) - {letter}
    ]
    return dict(pairs[:_MOST_LOWERED])


def _unescaped_in_any_case(letter: str, lowered: Collection[str]) -> str:
    """The same in UTF-8 text, in which the `lowered` letters are in lower case too."""
    if letter.isascii() and letter.isalpha():
        return _escaped_in_any_case(letter)
    is_known = letter in lowered or len(_cases(letter)) == 1
    return _literal(json_text.dumps(letter)[1:-1]) if is_known else "_"


def _argument_patterns(name: str, value: Any, spell: _Spelling) -> list[str]:
    start = _literal(f"{spell(name)}:")
    if isinstance(value, list | dict):
        return [f"{start}%{_first_text(value, spell)}"]
    text = _scalar(value, spell)
    # 1 must not bring up every number that begins with 1, but may be stored as 1.0.
    ends = (",", "}", ".0") if type(value) in (int, float) else ("",)
    return [*(start + text + end for end in ends), f'{start}{{"$%{text}']


def _first_text(value: Any, spell: _Spelling) -> str:
    """A pattern that is somewhere in this value, however it is stored."""
    if isinstance(value, list | dict):
        return _first_text(
            next(iter(value.values() if isinstance(value, dict) else value), ""), spell
        )
    return _scalar(value, spell).removeprefix('"').removesuffix('"')


def _scalar(value: Any, spell: _Spelling) -> str:
    is_whole = isinstance(value, float) and repr(value).endswith(".0")
    return _literal(spell(int(value) if is_whole else value))
