"""Page titles, however they are typed."""

import re
import unicodedata
from dataclasses import dataclass, field
from urllib.parse import quote

LONGEST_TITLE = 120
NAMESPACES = ("Category", "Template")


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
        prefix, colon, name = (part.strip() for part in text.lstrip(": ").partition(":"))
        if colon and prefix.capitalize() in NAMESPACES:
            text = f"{prefix.capitalize()}:{name}"
        else:
            text = name = text.lstrip(": ")
        # Browsers take "." and ".." in an address for folders.
        if not name.strip("."):
            raise BadTitle("A title needs a name, such as Amber fern.")
        if len(text) > LONGEST_TITLE:
            raise BadTitle(f"A title may have at most {LONGEST_TITLE} characters.")
        if re.search(r"[][{}|\x00-\x1f\x7f-\x9f\ud800-\udfff]", text):
            raise BadTitle("A title may not contain [ ] { } | or control characters.")
        return cls(unicodedata.normalize("NFKC", text).casefold(), text)

    @property
    def namespace(self) -> str:
        """`Category`, `Template`, or nothing for an ordinary page."""
        return next((each for each in NAMESPACES if self.text.startswith(f"{each}:")), "")

    @property
    def name(self) -> str:
        return self.text.removeprefix(f"{self.namespace}:")

    def url(self, view: str = "wiki") -> str:
        return f"/{view}/{quote(self.text.replace(' ', '_'), safe=':')}"
