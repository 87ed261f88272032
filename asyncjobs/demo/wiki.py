"""The wiki's own tables. They share the queue's file, so one transaction can cover both."""

import asyncio
import json
import re
import unicodedata
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Any

import aiosqlite
from aiohttp import web

from . import markup
from .titles import Title

# Around the words that matched, in an excerpt.
MATCH_START, MATCH_END = "\x02", "\x03"
# Thai, Lao, Burmese, Khmer, Japanese, Chinese and Korean, whose words no space sets apart.
_UNSPACED = re.compile(
    "[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3005-\u9fff\uac00-\ud7af\U00020000-\U0003ffff]"
)
_WORD_BREAK = "\x01"

_SCHEMA = """
CREATE TABLE IF NOT EXISTS wiki_pages (
    id INTEGER PRIMARY KEY, key TEXT NOT NULL UNIQUE, title TEXT NOT NULL, text TEXT NOT NULL,
    revision INTEGER NOT NULL DEFAULT 1, edited TEXT NOT NULL DEFAULT CURRENT_DATE
);
CREATE TABLE IF NOT EXISTS wiki_links (
    target TEXT, kind TEXT, page INTEGER, PRIMARY KEY (target, kind, page)
) WITHOUT ROWID;
CREATE INDEX IF NOT EXISTS wiki_links_by_page ON wiki_links (page);
CREATE VIRTUAL TABLE IF NOT EXISTS wiki_search USING fts5(title, words, tokenize = porter);
CREATE TABLE IF NOT EXISTS wiki_sitemap (id INTEGER PRIMARY KEY, xml TEXT NOT NULL);
"""
_PAGES = "SELECT id, key, title, text, revision FROM wiki_pages"


@dataclass(frozen=True)
class Page:
    """A page of the wiki, as it is stored."""

    id: int
    title: Title
    text: str
    revision: int


class Tables:
    """Every query, on one connection."""

    def __init__(self, connection: aiosqlite.Connection) -> None:
        self.connection = connection

    async def page(self, title: Title) -> Page | None:
        return next(iter(await self._pages("WHERE key = ?", title.key)), None)

    async def pages_after(self, id: int, limit: int) -> list[Page]:
        return await self._pages("WHERE id > ? ORDER BY id LIMIT ?", id, limit)

    async def last_id(self) -> int:
        return int((await self._run("SELECT coalesce(max(id), 0) FROM wiki_pages"))[0][0])

    async def existing(self, titles: Iterable[Title]) -> set[str]:
        """The keys of those titles that have a page."""
        sql = "SELECT key FROM wiki_pages WHERE key IN (SELECT value FROM json_each(?))"
        return {key for (key,) in await self._run(sql, json.dumps([each.key for each in titles]))}

    async def referring(self, target: Title, kind: str) -> list[Title]:
        """The pages that had `target` as a link, template or category at their last update."""
        rows = await self._run(
            """SELECT key, title FROM wiki_links JOIN wiki_pages ON id = page
            WHERE target = ? AND kind = ? ORDER BY key""",
            target.key,
            kind,
        )
        return [Title(*row) for row in rows]

    async def parse(self, title: Title, text: str) -> markup.Parsed:
        async def read(template: Title) -> str | None:
            page = await self.page(template)
            return page.text if page else None

        return await markup.parse(title, text, read)

    async def search(self, query: str, limit: int) -> list[tuple[Title, str]]:
        """The best matches, each with an excerpt."""
        # Quoted, so that nothing which is typed is taken for the syntax of FTS5.
        terms = " ".join(f'"{word}"*' for word in re.findall(r'[^\s"\x00]+', _searchable(query)))
        rows = await self._run(
            """SELECT key, page.title, snippet(wiki_search, 1, ?, ?, '…', 24)
            FROM wiki_search JOIN wiki_pages AS page ON id = wiki_search.rowid
            WHERE wiki_search MATCH ? ORDER BY bm25(wiki_search, 10) LIMIT ?""",
            MATCH_START,
            MATCH_END,
            terms or '""',
            limit,
        )
        return [(Title(key, title), text.replace(_WORD_BREAK, "")) for key, title, text in rows]

    async def sitemap(self) -> str:
        return str((await self._run("SELECT xml FROM wiki_sitemap"))[0][0])

    async def store_page(self, title: Title, text: str) -> None:
        """A page keeps the spelling under which it was first saved."""
        await self._run(
            """INSERT INTO wiki_pages (key, title, text) VALUES (?, ?, ?) ON CONFLICT (key)
            DO UPDATE SET text = excluded.text, revision = revision + 1, edited = CURRENT_DATE""",
            title.key,
            title.text,
            text,
        )

    async def store_links(self, page: Page) -> None:
        parsed = await self.parse(page.title, page.text)
        kinds = {"link": parsed.links, "template": parsed.templates, "category": parsed.categories}
        if page.title.namespace == "Template":
            # They are meant for the pages that include it.
            del kinds["category"]
        await self._run("DELETE FROM wiki_links WHERE page = ?", page.id)
        await self.connection.executemany(
            "INSERT INTO wiki_links VALUES (?, ?, ?)",
            [(each.key, kind, page.id) for kind, targets in kinds.items() for each in targets],
        )

    async def store_words(self, page: Page) -> None:
        words = (await self.parse(page.title, page.text)).words()
        sql = "REPLACE INTO wiki_search (rowid, title, words) VALUES (?, ?, ?)"
        await self._run(sql, page.id, _searchable(page.title.text), _searchable(words))

    async def store_sitemap(self) -> None:
        """Its addresses are paths, since only a request knows the wiki's host."""
        entries = "".join(
            f"<url><loc>{Title(key, title).url()}</loc><lastmod>{edited}</lastmod></url>\n"
            for key, title, edited in await self._run("SELECT key, title, edited FROM wiki_pages")
        )
        xml = f'<urlset xmlns="http://www.sitemaps.org/schemas/sitemap/0.9">\n{entries}</urlset>\n'
        await self._run("REPLACE INTO wiki_sitemap VALUES (1, ?)", xml)

    async def _pages(self, condition: str, *values: object) -> list[Page]:
        rows = await self._run(f"{_PAGES} {condition}", *values)
        return [Page(id, Title(key, title), *rest) for id, key, title, *rest in rows]

    async def _run(self, sql: str, *values: object) -> list[Any]:
        return list(await self.connection.execute_fetchall(sql, values))


def _searchable(text: str) -> str:
    """Each character of an unspaced script becomes a word, so a query finds it as a phrase."""
    return _UNSPACED.sub(rf"{_WORD_BREAK}\g<0>{_WORD_BREAK}", unicodedata.normalize("NFKC", text))


class Wiki:
    """Everything on one aiosqlite connection shares one transaction. So writers take turns, and
    readers have a connection of their own, on which they never see half an edit.
    """

    def __init__(self, reader: aiosqlite.Connection, writer: aiosqlite.Connection) -> None:
        self.read = Tables(reader)
        self._writer = writer
        self._write_lock = asyncio.Lock()

    @asynccontextmanager
    async def write(self) -> AsyncIterator[Tables]:
        """A transaction, which an error or a cancellation rolls back.

        It holds the file's write lock, which the queue needs too. So inside it, enqueue only with
        `using(connection=...)` and save no checkpoint: either would wait for itself.
        """
        async with self._write_lock:
            try:
                await self._writer.execute("BEGIN IMMEDIATE")
                yield Tables(self._writer)
                await self._writer.commit()
            except BaseException:
                await self._writer.rollback()
                raise


WIKI = web.AppKey("wiki", Wiki)


@asynccontextmanager
async def open_wiki(path: str) -> AsyncIterator[Wiki]:
    async with aiosqlite.connect(path) as reader, aiosqlite.connect(path) as writer:
        # Left to the queue, which checkpoints in a way that is safe on older SQLite versions too.
        await writer.execute_fetchall("PRAGMA wal_autocheckpoint = 0")
        await writer.executescript(_SCHEMA)
        yield Wiki(reader, writer)
