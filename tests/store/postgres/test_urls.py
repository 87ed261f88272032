"""Database URLs as psql, other libraries and hosting providers give them.

Those that name a provider are only parsed. The others lead to a server that the test starts.
"""

import os
import shutil
import ssl
import subprocess
from urllib.parse import parse_qsl, urlsplit

import psycopg.conninfo
import psycopg.pq
import pytest
import sqlalchemy
import starlette.datastructures
import yarl
from pydantic import PostgresDsn, Secret, SecretStr

import asyncjobs
from asyncjobs.store import location
from asyncjobs.store.postgres import address
from asyncjobs.web import settings
from benchmarks.servers import LOOPBACK, Postgres


@pytest.fixture(autouse=True)
def system_roots(tmp_path, monkeypatch):
    """A home without libpq's files or variables, and the file of the system's authorities."""
    for name in [name for name in os.environ if name.startswith("PG")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("SSL_CERT_FILE", str(roots := tmp_path / "roots.pem"))
    roots.touch()
    return roots


def parsed(database):
    return address.parse(location.parse(database)[1])


def told(database):
    """What asyncpg is told, apart from the defaults."""
    [dsn] = parsed(database).dsns
    options = dict(parse_qsl(urlsplit(dsn).query))
    usual = {"port": "5432", "application_name": "asyncjobs"}
    return {key: value for key, value in options.items() if usual.get(key) != value}


APP = {"user": "app", "password": "hunter2", "host": "db.example", "dbname": "shop"}
URL = "postgresql://app:hunter2@db.example/shop"
ENCRYPTED = {"sslmode": "require"}
VERIFIED = {"sslmode": "verify-full", "sslrootcert": "{roots}"}


@pytest.mark.parametrize(
    ("database", "beyond_the_usual"),
    [
        (f"{URL}?sslmode=require&channel_binding=require", VERIFIED),
        (f"psql '{URL}?sslmode=require&channel_binding=prefer'", ENCRYPTED),
        (f'"{URL}?sslmode=verify-full&sslrootcert=system"\n', VERIFIED),
        (f"{URL}?sslrootcert=system", VERIFIED),
        (f"{URL}?sslmode=VERIFY_FULL", VERIFIED),
        (f"{URL}?sslaccept=strict", VERIFIED),
        (f"{URL}?sslrootcert=~/roots.pem", {**VERIFIED, "sslmode": "verify-ca"}),
        (f"{URL}?sslmode=require&supa=base-pooler.x&pgbouncer=true", ENCRYPTED),
        (f"{URL}?ssl=true&sslmode=prefer", ENCRYPTED),
        (f"{URL}?sslmode=no-verify&gssencmode=disable", ENCRYPTED),
        (f"{URL}?ssl=false&sslcert=missing.pem", {"sslmode": "disable", "sslcert": "missing.pem"}),
        (f"{URL}?sslmode=prefer&sslcrl=missing", {"sslmode": "prefer", "sslcrl": "missing"}),
        (f"{URL}?schema=jobs&connection_limit=5&pool_timeout=10", {"search_path": "jobs"}),
        (f"{URL}?options=endpoint%3Dep-1&keepalives_idle=9", {"options": "endpoint=ep-1"}),
        (f"{URL}?options=-c+timezone%3DUTC", {"options": "-c timezone=UTC"}),
        (f"{URL}?host=/cloudsql/site:region:one", {"host": "/cloudsql/site:region:one"}),
        (f"{URL}?unix_sock=/run/.s.PGSQL.5432", {"host": "/run/.s.PGSQL.5432"}),
        (f"{URL}?hostaddr=2001:db8::1", {"host": "[2001:db8::1]"}),
        (URL.replace("app:", "app@server:"), {"user": "app@server"}),
        (URL.replace("postgresql", "postgis"), {}),
        ("jdbc:postgresql://db.example/shop?user=app&password=hunter2&ssl=true", ENCRYPTED),
    ],
)
def test_a_providers_url_is_taken_with_no_less_protection(database, beyond_the_usual, system_roots):
    expected = {key: text.format(roots=system_roots) for key, text in beyond_the_usual.items()}
    assert told(database) == APP | expected
    assert "hunter2" not in parsed(database).name


@pytest.mark.parametrize(
    "database",
    [
        f"{URL}?port=6543",
        f"{URL}?host=other.example&dbname=other&user=ada",
        "postgresql://a%40b:p%3A%2F+w@%2Frun%2Fpg:6543/my%20shop?application_name=a+b",
        "postgres://db.example:65529",
        "postgresql:///shop?host=/run/pg",
        "host=db.example port=6543 dbname=shop user=app password=hunter2 sslmode=require",
        r"dbname = 'my shop' password='it\'s a & \\ ;b=c' user=a\ b options='-c a=b'",
    ],
)
def test_it_means_what_it_means_to_libpq(database):
    assert told(database) == psycopg.conninfo.conninfo_to_dict(database)


def test_no_option_of_libpq_is_sent_to_the_server_as_a_setting(system_roots):
    # asyncpg reads these, and the last two are meant for the server.
    understood = """user password passfile dbname host port sslmode sslnegotiation sslcert sslkey
    sslpassword sslrootcert sslcrl ssl_min_protocol_version ssl_max_protocol_version krbsrvname
    gsslib target_session_attrs options application_name"""
    for option in psycopg.pq.Conninfo.get_defaults():
        try:
            passed = told(f"{URL}?{option.keyword.decode()}=1")
        except asyncjobs.InvalidValue:
            continue
        assert passed.keys() <= set(understood.split())


@pytest.mark.parametrize(
    ("query", "advice"),
    [
        ("gssencmode=require", "cannot honour gssencmode.*sslmode=verify-full"),
        ("require_auth=scram-sha-256", "cannot honour require_auth"),
        ("sslcrldir=/etc/crl", "sslcrl"),
        ("ssl_mode=require", "did you mean 'sslmode'"),
        ("ssl-mode=REQUIRED", "did you mean 'sslmode'"),
        ("sslmode=required", "did you mean 'require'"),
        ("channel_binding=required", "one of disable, prefer, require"),
        ("channel_binding=require&host=/run/pg", "Unix socket"),
        ("sslmode=verify-full&hostaddr=192.0.2.1", "leave hostaddr out"),
        ("sslmode=verify-full&sslrootcert=/nowhere/ca.pem", "sslrootcert, /nowhere/ca.pem, is not"),
        ("sslkey=/nowhere/key.pem", "sslkey, /nowhere/key.pem, is not"),
        ("service=absent", "'absent' is not defined"),
        ("port=hunter2", "must be a number"),
    ],
)
def test_what_cannot_be_honoured_is_refused_with_advice(query, advice):
    with pytest.raises(asyncjobs.InvalidValue, match=advice) as raised:
        parsed(f"{URL}?{query}")
    assert "hunter2" not in str(raised.value)


def test_protection_asked_for_outside_the_url_is_not_dropped(tmp_path, monkeypatch):
    (tmp_path / ".pg_service.conf").write_text("[shop]\nhost=db.example\nchannel_binding=require\n")
    assert told("service=shop")["sslmode"] == "verify-full"
    monkeypatch.setenv("PGCHANNELBINDING", "require")
    assert told(URL)["sslmode"] == "verify-full"
    monkeypatch.setenv("PGREQUIREAUTH", "scram-sha-256")
    with pytest.raises(asyncjobs.InvalidValue, match="require_auth"):
        parsed(URL)


def test_the_objects_of_settings_libraries_are_taken_as_they_are():
    for database in (
        PostgresDsn(URL),
        SecretStr(URL),
        Secret[PostgresDsn](PostgresDsn(URL)),
        sqlalchemy.make_url(URL),
        starlette.datastructures.Secret(URL),
        yarl.URL(URL),
    ):
        assert asyncjobs.JobQueue(database).database is database
        assert told(database) == APP
    built = sqlalchemy.make_url(URL).set(password="a b+?@", query={"application_name": "a b+"})
    assert told(built) == APP | {"password": "a b+?@", "application_name": "a b+"}
    with pytest.raises(asyncjobs.InvalidValue, match="pass the URL object itself"):
        asyncjobs.JobQueue(str(built))
    with pytest.raises(asyncjobs.InvalidType, match=r"pass its \.url"):
        asyncjobs.JobQueue(sqlalchemy.create_engine("sqlite://"))
    for hide in (SecretStr, starlette.datastructures.Secret):
        assert settings.check("setup()", {"admin_token": hide("x" * 16)}).admin_token == "x" * 16


def certificate(folder, name):
    """A new self-signed one for the loopback address, with its key beside it."""
    command = f"""openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes
    -subj /CN={name} -addext subjectAltName=IP:{LOOPBACK} -out {name}.crt -keyout {name}.key"""
    subprocess.run(command.split(), cwd=folder, check=True, capture_output=True)
    return folder / f"{name}.crt"


async def test_channel_binding_admits_only_a_verified_server(postgres, tmp_path, system_roots):
    async def connect(url, query=""):
        async with asyncjobs.JobQueue(f"{url}?channel_binding=require{query}") as jobs:
            await jobs.counts()

    shutil.copy(certificate(tmp_path, "stranger"), system_roots)
    with pytest.raises(asyncjobs.StoreError, match="SSL"):
        await connect(postgres.url)
    with Postgres(fsync="off") as server:
        data = server.folder / "data"
        own = certificate(data, "server")
        shutil.chown(data / "server.key", data.stat().st_uid)
        server.query("ALTER SYSTEM SET ssl = on")
        server.restart()
        with pytest.raises(asyncjobs.StoreError, match=r"not be verified.*sslrootcert") as raised:
            await connect(server.url, "&sslmode=require")
        assert isinstance(raised.value.__cause__, ssl.SSLCertVerificationError)
        await connect(server.url, f"&sslrootcert={own}")
        shutil.copy(own, system_roots)
        await connect(server.url, "&sslmode=require&options=-c%20work_mem%3D8MB&keepalives=1")
