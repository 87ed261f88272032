"""From the options that libpq, other drivers and hosting providers put in a URL to asyncpg's.

An option that protects the connection is honoured, made stricter or refused, and never dropped.
No message quotes a value other than a file's name, since it may be part of a password.
"""

import configparser
import os
import ssl

from ...core.errors import InvalidValue, did_you_mean

Options = dict[str, str]

# Weakest first.
_SSL_MODES = ("disable", "allow", "prefer", "require", "verify-ca", "verify-full")
_TRUE = ("true", "1", "yes", "on")
_FALSE = ("false", "0", "no", "off")
_CLIENT_FILES = ("sslcert", "sslkey")
_FILES = ("sslrootcert", "sslcrl", *_CLIENT_FILES)
_TLS_OPTIONS = (
    *_FILES,
    "sslmode",
    "sslpassword",
    "sslnegotiation",
    "ssl_min_protocol_version",
    "ssl_max_protocol_version",
)
_SPELLINGS = {
    "database": "dbname",
    "username": "user",
    "unix_sock": "host",
    "schema": "search_path",
    "currentschema": "search_path",
    "applicationname": "application_name",
    "channelbinding": "channel_binding",
}
# These tune another driver or its pool. The queue has its own timeouts and connections.
_IGNORED = frozenset(
    """async_fallback client_encoding command_timeout connect_timeout connection_limit
    fallback_application_name gssdelegation keepalives keepalives_count keepalives_idle
    keepalives_interval load_balance_hosts max_protocol_version max_size maxsize
    min_protocol_version min_size minsize pgbouncer pool_max_conns pool_min_conns
    pool_timeout prepare_threshold prepared_statement_cache_size preparethreshold
    socket_timeout sslcompression sslkeylogfile statement_cache_size supa tcp_user_timeout
    timeout uselibpqcompat""".split()  # noqa: SIM905
)
# What asyncpg cannot do: the values that ask for none of it, and what to write instead.
_VERIFY = "use sslmode=verify-full, so that only the real server is answered"
_UNSUPPORTED = {
    "gssencmode": (("disable", "prefer"), "encrypt with sslmode=verify-full"),
    "require_auth": ((), _VERIFY),
    "requirepeer": ((), "keep the socket in a folder that only the server may write"),
    "sslcertmode": (("allow",), "give or withhold the certificate by sslcert and sslkey"),
    "sslcrldir": ((), "name one file of revoked certificates with sslcrl"),
    "sslsni": (_TRUE, "connect by address, for which no name is sent"),
    "replication": (_FALSE, "use an ordinary connection"),
    **dict.fromkeys(("scram_client_key", "scram_server_key"), ((), "log in with a password")),
    **dict.fromkeys(
        ("oauth_issuer", "oauth_client_id", "oauth_client_secret", "oauth_scope"),
        ((), "log in with a password"),
    ),
}
# The variables of libpq that bear on what is decided here. asyncpg reads the others itself.
_FROM_ENVIRONMENT = (*_FILES, *_UNSUPPORTED, "sslmode", "channel_binding", "hostaddr")


def libpq_name(key: str) -> str:
    """The name of an option, however another driver spells it."""
    return _SPELLINGS.get(key.lower(), key.lower())


def with_service(given: Options) -> Options:
    """The same options, and those of the service that they name."""
    options = dict(given)
    service = options.pop("service", None) or os.getenv("PGSERVICE")
    return _service(service) | options if service else options


def for_asyncpg(given: Options) -> Options:
    """What asyncpg must be told. Any option that it does not know is a setting of the server."""
    options = {key: value for key, value in given.items() if value and key not in _IGNORED}
    _read_other_tls_switches(options)
    if "sslrootcert" in options and "sslmode" not in options and not os.getenv("PGSSLMODE"):
        options["sslmode"] = "verify-ca"
    for key in _FROM_ENVIRONMENT:
        if value := os.getenv(f"PG{key.replace('_', '').upper()}"):
            options.setdefault(key, value)
    _refuse_unsupported(options)
    if "sslmode" in options:
        options["sslmode"] = _ssl_mode(options["sslmode"])
    _replace_channel_binding(options)
    _find_files(options)
    if address := options.pop("hostaddr", None):
        if options.get("sslmode") == "verify-full" and options.get("host", address) != address:
            raise InvalidValue(
                "the queue cannot connect to hostaddr and verify the certificate of another host: "
                "leave hostaddr out"
            )
        options["host"] = address
    if options.get("options", "").startswith("-c+"):
        # SQLAlchemy writes a space so.
        options["options"] = options["options"].replace("+", " ")
    options.setdefault("application_name", "asyncjobs")
    return options


def _service(name: str) -> Options:
    # asyncpg would skip each option of the file that it does not know.
    own = os.getenv("PGSERVICEFILE") or os.path.expanduser("~/.pg_service.conf")
    shared = os.getenv("PGSYSCONFDIR")
    for path in [own, *([os.path.join(shared, "pg_service.conf")] if shared else [])]:
        services = configparser.ConfigParser(interpolation=None, strict=False, delimiters="=")
        try:
            services.read(path)
        except configparser.Error:
            raise InvalidValue(f"{path} is not a file of [service] and key=value lines") from None
        if services.has_section(name):
            return dict(services[name])
    raise InvalidValue(f"the database's service {name!r} is not defined in {own}")


def _read_other_tls_switches(options: Options) -> None:
    for key in ("ssl", "requiressl"):
        switch = options.pop(key, "").lower()
        if switch in _FALSE:
            options.setdefault("sslmode", "disable" if key == "ssl" else "prefer")
        elif switch:
            _at_least(options, "require" if switch in _TRUE else _ssl_mode(switch))
    # Prisma's.
    if options.pop("sslaccept", "accept_invalid_certs").lower() != "accept_invalid_certs":
        _at_least(options, "verify-full")


def _ssl_mode(text: str) -> str:
    mode = text.strip().lower().replace("_", "-")
    # node-postgres's word for encrypting with no check.
    mode = "require" if mode == "no-verify" else mode
    if mode not in _SSL_MODES:
        raise InvalidValue(
            f"sslmode must be one of {', '.join(_SSL_MODES)}{did_you_mean(mode, _SSL_MODES)}"
        )
    return mode


def _at_least(options: Options, mode: str) -> None:
    options["sslmode"] = max(mode, _ssl_mode(options.get("sslmode", mode)), key=_SSL_MODES.index)


def _refuse_unsupported(options: Options) -> None:
    for key, (harmless, instead) in _UNSUPPORTED.items():
        if key in options and options.pop(key).lower() not in harmless:
            raise InvalidValue(
                f"the queue's driver, asyncpg, cannot honour {key}: leave it out of the queue's "
                f"URL and environment, and {instead}"
            )
    for key in options:
        # The server would refuse it too, but only after the password had been sent.
        if key.startswith(("ssl", "tls", "channel")) and key not in (
            known := (*_TLS_OPTIONS, "channel_binding")
        ):
            raise InvalidValue(
                f"the database URL has the unknown option {key!r}{did_you_mean(key, known)}"
            )


def _replace_channel_binding(options: Options) -> None:
    """asyncpg has none. A verified certificate keeps out the same man in the middle."""
    binding = options.pop("channel_binding", "prefer").lower()
    if binding not in ("disable", "prefer", "require"):
        raise InvalidValue("channel_binding must be one of disable, prefer, require")
    if binding == "require":
        if (options.get("host") or os.getenv("PGHOST") or "/").startswith("/"):
            raise InvalidValue("channel_binding=require needs TLS, which a Unix socket lacks")
        options["sslmode"] = "verify-full"


def _find_files(options: Options) -> None:
    lacks_roots = "sslrootcert" not in options and not os.path.exists(
        os.path.expanduser("~/.postgresql/root.crt")
    )
    if options.get("sslrootcert") == "system" or (
        lacks_roots and options.get("sslmode") == "verify-full"
    ):
        if not (roots := ssl.get_default_verify_paths().cafile):
            raise InvalidValue(
                "this system has no file of trusted certificates to verify the database with: "
                "name one with sslrootcert= or SSL_CERT_FILE"
            )
        # Anyone can get a certificate from a public authority, so its name must be checked too.
        options |= {"sslrootcert": roots, "sslmode": "verify-full"}
    # The weaker modes verify nothing, and `disable` sends no certificate either.
    mode = options.get("sslmode", "prefer")
    used = {"disable": (), "allow": _CLIENT_FILES, "prefer": _CLIENT_FILES}.get(mode, _FILES)
    for key in used:
        if key in options:
            path = options[key] = os.path.abspath(os.path.expanduser(options[key]))
            if not (os.path.isfile(path) and os.access(path, os.R_OK)):
                raise InvalidValue(f"the database's {key}, {path}, is not a file that can be read")
