"""Wiki text: what it includes, what it links to, and its HTML."""

import re
from collections.abc import Awaitable, Callable, Container
from dataclasses import dataclass
from html import escape, unescape
from itertools import groupby

from .titles import COLONS, BadTitle, Title

LONGEST_PAGE = 20_000
# What the templates of one page may add up to, however they nest.
DEEPEST_NESTING = 8
MOST_INCLUSIONS = 100
MOST_INCLUDED_TEXT = 40_000

# Each starts with `code`, so that what is quoted there stays as it is.
_INCLUSION = re.compile(r"`[^`\n]+`|\{\{(?P<name>[^{}\n]+)\}\}")
_INLINE = re.compile(
    r"`(?P<code>[^`\n]+)`|\*\*(?P<bold>[^][*\n]+)\*\*"
    r"|\[\[(?P<target>[^][|\n]+)(?:\|(?P<label>[^][\n]+))?\]\]|\{\{(?P<name>[^{}\n]+)\}\}"
)
# How a line starts: the tag for a run of such lines, and the HTML for each.
_BLOCKS = {
    "# ": ("h2", "{} "),
    "* ": ("ul", '<li dir="auto">{}</li>'),
    "> ": ("aside", "<p>{}</p>"),
    "": ("p", "{} "),
}


@dataclass(frozen=True)
class Parsed:
    """A page's text with templates filled in and categories taken out, and what it refers to."""

    text: str
    templates: list[Title]
    links: list[Title]
    categories: list[Title]

    def html(self, existing: Container[str]) -> str:
        """Links are marked as missing unless their key is in `existing`."""
        blocks = []
        for start, lines in groupby(map(str.strip, self.text.splitlines()), _line_start):
            if start is not None:
                tag, each = _BLOCKS[start]
                inner = [_inline(line.removeprefix(start), existing).strip() for line in lines]
                if any(inner):
                    blocks.append(f'<{tag} dir="auto">{"".join(map(each.format, inner))}</{tag}>')
        return "\n".join(blocks)

    def words(self) -> str:
        """What a reader sees, as plain text."""
        spaced = re.sub(r"</li>|</p>|[\x00-\x1f]", " ", self.html(()))
        return " ".join(unescape(re.sub(r"<[^>]*>", "", spaced)).split())


async def parse(page: Title, text: str, read: Callable[[Title], Awaitable[str | None]]) -> Parsed:
    """`read` gives a template's text, or `None` if there is no such page."""
    templates: list[Title] = []
    room = MOST_INCLUDED_TEXT

    async def include(template: Title, inside: list[Title]) -> str:
        nonlocal room
        if len(templates) == MOST_INCLUSIONS:
            return "**(too many templates)**"
        templates.append(template)
        if template in inside:
            return f"**(template loop)** [[{template.text}]]"
        if len(inside) > DEEPEST_NESTING:
            return f"**(nested too deeply)** [[{template.text}]]"
        source = await read(template)
        if source is None:
            return f"[[{template.text}]]"
        if len(source) > room:
            return f"**(too much template text)** [[{template.text}]]"
        room -= len(source)
        return await expand(source, [*inside, template])

    async def expand(source: str, inside: list[Title]) -> str:
        parts, done = [], 0
        for match in _INCLUSION.finditer(source):
            template = _title(match["name"])
            if template and template.namespace != "Template":
                template = _title(f"Template:{template.text}")
            if template:
                parts += [source[done : match.start()], await include(template, inside)]
                done = match.end()
        return "".join(parts) + source[done:]

    links: list[Title] = []
    categories: list[Title] = []

    def collect(match: re.Match[str]) -> str:
        if target := _title(match["target"]):
            # [[Category:Ferns]] puts a page in a category, and [[:Category:Ferns]] links to it.
            if target.namespace == "Category" and match["target"].lstrip()[0] not in COLONS:
                categories.append(target)
                return ""
            links.append(target)
        return match[0]

    # Categories go before lines are read, so that one typed in front of "> " breaks nothing.
    text = _INLINE.sub(collect, await expand(text, [page]))
    return Parsed(text, *(list(dict.fromkeys(each)) for each in (templates, links, categories)))


def link(title: Title, label: str | None = None, *, exists: bool = True) -> str:
    # A category has a page to show as soon as it has a name.
    missing = "" if exists or title.namespace == "Category" else ' class="missing"'
    return f'<a href="{title.url()}"{missing}>{escape(label or title.text)}</a>'


def _title(typed: str | None) -> Title | None:
    try:
        return Title.parse(typed) if typed else None
    except BadTitle:
        return None


def _line_start(line: str) -> str | None:
    return next(start for start in _BLOCKS if line.startswith(start)) if line else None


def _inline(line: str, existing: Container[str]) -> str:
    parts, done = [], 0
    for match in _INLINE.finditer(line):
        parts += [escape(line[done : match.start()]), _element(match, existing)]
        done = match.end()
    return "".join(parts) + escape(line[done:])


def _element(match: re.Match[str], existing: Container[str]) -> str:
    if match["code"]:
        return f"<code>{escape(match['code'])}</code>"
    if match["bold"]:
        return f"<strong>{escape(match['bold'])}</strong>"
    try:
        target = Title.parse(match["target"] or f"Template:{match['name']}")
    except BadTitle as error:
        return f'{escape(match[0])} <small class="missing">({escape(str(error))})</small>'
    return link(target, match["label"], exists=target.key in existing)
