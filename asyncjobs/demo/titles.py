"""Page titles, however they are typed."""

import re
import unicodedata
from dataclasses import dataclass, field
from urllib.parse import quote

LONGEST_TITLE = 120
NAMESPACES = ("Category", "Template")
# The plain colon and its wide, small and vertical forms, which Unicode counts as the same.
COLONS = ":\uff1a\ufe55\ufe13"


class BadTitle(ValueError):
    """The text cannot name a page. The message says why."""


@dataclass(frozen=True)
class Title:
    """Titles that differ only in case, spacing or Unicode form have the same `key`."""

    key: str
    text: str = field(compare=False)

    @classmethod
    def parse(cls, typed: str) -> "Title":
        text = " ".join(unicodedata.normalize("NFC", typed).replace("_", " ").split())
        text = name = text.lstrip(f"{COLONS} ")
        prefix, *rest = _split(text)
        if rest and (namespace := _folded(prefix).capitalize()) in NAMESPACES:
            text, name = f"{namespace}:{rest[0]}", rest[0]
        # Browsers take "." and ".." in an address for folders.
        if not name.strip("."):
            raise BadTitle("A title needs a name, such as Amber fern.")
        if len(text) > LONGEST_TITLE:
            raise BadTitle(f"A title may have at most {LONGEST_TITLE} characters.")
        if found := re.search(r"[][{}|\x00-\x1f\x7f-\x9f\ud800-\udfff]", text):
            character = f"“{found[0]}”" if found[0].isprintable() else "a control character"
            raise BadTitle(f"A title may not contain {character}.")
        return cls(_folded(text), text)

    @property
    def namespace(self) -> str:
        """`Category`, `Template`, or nothing for an ordinary page."""
        return next((each for each in NAMESPACES if self.key.startswith(f"{each.lower()}:")), "")

    @property
    def name(self) -> str:
        return _split(self.text)[-1] if self.namespace else self.text

    def url(self, view: str = "wiki") -> str:
        return f"/{view}/{quote(self.text.replace(' ', '_'), safe=':')}"


def _split(text: str) -> list[str]:
    return re.split(f" ?[{COLONS}] ?", text, maxsplit=1)


def _folded(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold()
