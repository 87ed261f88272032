"""The package is laid out as the architecture page says, and its imports form no cycle."""

import ast
import re
import subprocess
import sys
from functools import cache
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

import pytest

import asyncjobs

PROJECT = Path(__file__).parents[2]
PACKAGE = PROJECT / "asyncjobs"
# The layer of the modules in the package's root.
ROOT = "*.py"


def layers():
    """The layers in the map of the architecture page, top first."""
    page = (PROJECT / "docs/architecture.md").read_text()
    block = re.search(r"```text\n(.*?)```", page, re.DOTALL)[1]
    return [line.split()[0].removesuffix("/") for line in block.splitlines() if line[:1].strip()]


@cache
def modules(package):
    """The path and the syntax nodes of each module, by its dotted name."""
    found = {}
    for path in (PROJECT / package).rglob("*.py"):
        relative = path.relative_to(PROJECT)
        name = ".".join(relative.with_suffix("").parts).removesuffix(".__init__")
        found[name] = relative, list(ast.walk(ast.parse(path.read_text())))
    return found


def imported_names(package):
    """Each module with each dotted name that it imports, wherever the statement stands."""
    for module, (path, nodes) in modules(package).items():
        for node in nodes:
            if isinstance(node, ast.Import):
                yield from ((module, alias.name) for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                parents = path.parts[: -node.level] if node.level else ()
                base = [*parents, *filter(None, [node.module])]
                yield from ((module, ".".join([*base, alias.name])) for alias in node.names)


def imported_modules(package):
    """For each module, those of the same package that it imports."""
    graph = {module: set() for module in modules(package)}
    for module, name in imported_names(package):
        target = name if name in graph else name.rpartition(".")[0]
        if target in graph:
            graph[module].add(target)
    return graph


def layer_of(module):
    _, folder, *inside = modules("asyncjobs")[module][0].parts
    return folder if inside else ROOT


def test_the_map_is_the_folder_listing():
    assert sorted(layers()) == sorted(set(map(layer_of, modules("asyncjobs"))))


def test_imports_point_down_the_map():
    depth = layers().index
    upwards = {
        (module, target)
        for module, targets in imported_modules("asyncjobs").items()
        for target in targets
        if depth(layer_of(target)) < depth(layer_of(module))
    }
    # `python -m asyncjobs` has to start in the root.
    assert upwards == {("asyncjobs.__main__", "asyncjobs.cli")}


@pytest.mark.parametrize("package", ["asyncjobs", "benchmarks"])
def test_imports_form_no_cycle(package):
    graph = imported_modules(package)
    assert any(graph.values())
    try:
        TopologicalSorter(graph).prepare()
    except CycleError as error:
        pytest.fail(" imports ".join(reversed(error.args[1])))


def test_every_class_has_a_docstring():
    assert [
        f"{path}: {node.name}"
        for path, nodes in modules("asyncjobs").values()
        for node in nodes
        if isinstance(node, ast.ClassDef) and not ast.get_docstring(node)
    ] == []


def test_libraries_stay_in_their_layers():
    names = list(imported_names("asyncjobs"))

    def users(*libraries):
        return {layer_of(module) for module, name in names if name.split(".")[0] in libraries}

    assert users("aiohttp") <= {"web", "cli", "demo"}
    assert users("sqlite3", "aiosqlite", "asyncpg") <= {"store", "demo"}
    assert not users("asyncio", "time", "os", "socket") & {"core", "codec"}


def test_only_the_store_knows_our_tables():
    knowing = [
        path for path in PACKAGE.rglob("*.py") if re.search("FROM asyncjobs_", path.read_text())
    ]
    assert {path.relative_to(PACKAGE).parts[0] for path in knowing} == {"store"}


def test_the_demo_uses_only_public_names():
    ours = {
        name
        for module, name in imported_names("asyncjobs")
        if layer_of(module) == "demo" and name.startswith("asyncjobs.")
    }
    public = ["demo", *asyncjobs.__all__]
    assert {name for name in ours if name.split(".")[1] not in public} == set()


def test_optional_libraries_are_not_imported_unless_the_app_brings_them(tmp_path):
    program = """
import asyncio, dataclasses, sqlite3, sys, asyncjobs
jobs = asyncjobs.JobQueue("jobs.db")
@dataclasses.dataclass
class Point:
    x: int
@jobs.task
async def move(point: Point): ...
move.enqueue_sync(Point(1))
with sqlite3.connect("jobs.db") as connection:
    move.using(connection=connection).enqueue_sync(Point(2))
assert asyncio.run(jobs.run()).done == 2
print({"alembic", "pydantic", "sqlalchemy", "asyncpg", "psycopg", "aiohttp"} & set(sys.modules))
"""
    assert subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path) == b"set()\n"
