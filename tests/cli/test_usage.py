import re
import shlex

import pytest

from asyncjobs import InvalidValue
from asyncjobs.cli import main, parser, values
from tests.support import cli
from tests.support.queues import on_sqlite

site = cli.site

COMMANDS = """run serve demo show tasks groups doctor enqueue retry cancel purge disable enable
reenable
signal migrate"""


@pytest.mark.parametrize("command", COMMANDS.split())
def test_help_has_an_example_that_parses(command, capsys):
    with pytest.raises(SystemExit) as stop:
        main([command, "--help"])
    examples = re.findall(r"^  asyncjobs (.*)", capsys.readouterr().out, re.MULTILINE)
    assert stop.value.code == 0
    assert {parser.parse(shlex.split(example)).command for example in examples} == {command}


@pytest.mark.parametrize(
    ("text", "seconds"),
    [("90", 90), ("1.5m", 90), (" 2 H ", 7200), ("1h30m", 5400), ("2 days", 172800), (".5", 0.5)],
)
def test_durations_are_read_as_people_type_them(text, seconds):
    assert values.duration(text) == seconds


@pytest.mark.parametrize("text", ["", "1,5m", "1:30", "5 months", "1h30", "-1", "nan", "9" * 400])
def test_unclear_durations_are_refused(text):
    with pytest.raises(InvalidValue, match="a duration must be"):
        values.duration(text)


@on_sqlite
async def test_wrong_use_is_one_line_that_names_the_cause(site):
    (site.folder / "broken.py").write_text("import os\nimport not_installed_anywhere\n")
    (site.folder / "notes.txt").write_text("This is no database. " * 100)
    for arguments, phrase in [
        ([], "name a command"),
        (["docter"], "did you mean 'doctor'"),
        (["run", "--maxjob", "3"], "did you mean '--maxjobs'"),
        (["run", "--maxjobs", "0"], "--maxjobs"),
        (["run", "--maxtime", "soon"], "such as 90, 1.5m"),
        (["serve", "--port", "70000"], "65535"),
        (["show", "--db", "jobs.db", "--app", "mysite:make_queue"], "not both"),
        (["show", "--db", "missing.db"], "does not exist"),
        (["show", "--db", "no/folder/jobs.db"], "does not exist"),
        (["show", "--db", "notes.txt"], "not a SQLite database"),
        (["show", "--db", "mysql://host/name"], "unknown scheme"),
        (["show", "--type", "\x1b[2J"], "\\x1b[2J"),
        (["show", "--app", "mysit:app"], "did you mean 'mysite'"),
        (["show", "--app", "mysite"], "module:name"),
        (["show", "--app", "mysite:make_que"], "did you mean 'make_queue'"),
        (["show", "--app", "mysite:TOKEN"], "gives a str with no queue"),
        (["show", "--app", "broken:app"], "at broken.py:2: ModuleNotFoundError"),
    ]:
        result = await site.call(*arguments)
        assert result.refused(phrase), result
    assert not (site.folder / "missing.db").exists()


@on_sqlite
async def test_a_module_that_starts_its_server_on_import_is_told_so(site):
    (site.folder / "eager.py").write_text(
        "from aiohttp import web\nweb.run_app(web.Application(), host='127.0.0.1', port=0)\n"
    )
    result = await site.run("show", "--app", "eager:app")
    assert result.refused("eager.py:2", '__name__ == "__main__"'), result


@on_sqlite
async def test_the_queue_may_be_named_in_several_ways(site, monkeypatch):
    await site.add("greet")
    for name in ("ASYNCJOBS_APP", "ASYNCJOBS_DB"):
        monkeypatch.delenv(name)
    assert (await site.call("show")).refused("--app", "--db")
    for arguments in (
        ["--db", "jobs.db", "show"],
        ["Show", "--db", "sqlite:///jobs.db"],
        ["show", "--app", "./mysite.py:make_queue()"],
        ["show", "--app", f"{site.folder}/mysite.py:aiohttp_app"],
    ):
        assert await site.call(*arguments) == (0, "1\n", ""), arguments
    assert site.events() == []
