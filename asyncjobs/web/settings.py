"""What `setup` and `JobsMiddleware` were told, checked once."""

import re
from dataclasses import dataclass, field
from fractions import Fraction
from typing import TypedDict
from urllib.parse import urlsplit

from ..core import options
from ..core.errors import InvalidType, InvalidValue, did_you_mean
from ..core.hidden import Secret, revealed
from ..core.options import Duration
from .internal.endpoint import PATH

MODES = ("loop", "internal", "sync")
HIGHEST_RATE = 1_000_000
SHORTEST_TOKEN = 16


class WebOptions(TypedDict, total=False):
    """The options of `setup` and `JobsMiddleware`."""

    run_rate: float | str | Fraction | None
    mode: str
    max_wait: Duration | None
    internal_url: str | None
    admin_token: str | Secret | None
    prefix: str


@dataclass(frozen=True)
class EndpointAddress:
    """Where the internal endpoint is: a URL, reached over a Unix socket if there is one."""

    url: str
    socket: str | None = None
    # Off for this app's own address, for which no certificate is made out.
    verifies: bool = True

    def __str__(self) -> str:
        parts = urlsplit(self.url)
        without_password = parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl()
        return f"unix:{self.socket}" if self.socket else without_password


@dataclass(frozen=True)
class WebSettings:
    """The `WebOptions` once they are checked, with their defaults filled in."""

    mode: str
    # Jobs for each page, or `None` for "auto".
    run_rate: Fraction | None
    max_wait: float | None
    target: EndpointAddress | None
    admin_token: str | None = field(repr=False)
    prefix: str


def check(caller: str, given: WebOptions) -> WebSettings:
    options.refuse_unknown(caller, given, WebOptions.__annotations__)
    mode = options.choice("mode", given.get("mode", "loop"), MODES)
    prefix = _prefix(given.get("prefix", "/_asyncjobs"))
    url = revealed(given.get("internal_url"))
    if url is not None and mode != "internal":
        raise InvalidValue(f'internal_url is for mode="internal", but the mode is "{mode}"')
    return WebSettings(
        mode=mode,
        run_rate=run_rate(given.get("run_rate"), mode),
        max_wait=options.optional_seconds("max_wait", given.get("max_wait", 60)),
        target=None if url is None else _target(url, prefix),
        admin_token=_token(revealed(given.get("admin_token"))),
        prefix=prefix,
    )


def run_rate(value: object, mode: str) -> Fraction | None:
    if value is None:
        return None if mode == "loop" else Fraction(1)
    # Through its text, so that 0.1 is a tenth and not the nearest float.
    text = str(value).strip().lower()
    if text == "auto":
        if mode != "loop":
            raise InvalidValue(
                f'run_rate="auto" needs mode="loop": in {mode} mode give the jobs for each page, '
                "such as 1"
            )
        return None
    what = f'"auto" or a number from 0 to {HIGHEST_RATE}, such as 0.5'
    try:
        # Checked as a float first, since the exact value of "1e999999999" takes very long.
        rate = (
            Fraction(text)
            if "/" in text or 1e-9 < abs(float(text)) < 1e9
            else Fraction(float(text))
        )
    except (ValueError, ZeroDivisionError, OverflowError):
        raise InvalidValue(
            options.expected("run_rate", what, value) + did_you_mean(text, ["auto"])
        ) from None
    if not 0 <= rate <= HIGHEST_RATE:
        raise InvalidValue(options.expected("run_rate", what, value))
    # So that the float 1/3 gives one job every third page too.
    return rate.limit_denominator(10**9)


def _prefix(value: object) -> str:
    prefix = "/" + value.strip().strip("/") if isinstance(value, str) else ""
    if not re.fullmatch(r"(/(?!\.\.?(/|$))[A-Za-z0-9_.~-]+)+", prefix):
        what = 'a path below the root, of letters, digits and "_.~-", such as "/_asyncjobs"'
        raise InvalidValue(options.expected("prefix", what, value))
    return prefix


def _token(value: object) -> str | None:
    if value is None:
        return None
    if not isinstance(value, str):
        raise InvalidType(f"admin_token must be a string, not {type(value).__name__}")
    # A token read from a file ends in a newline, which no header can carry.
    token = value.strip()
    if len(token) < SHORTEST_TOKEN or not re.fullmatch(r"[ -~]+", token):
        raise InvalidValue(
            f"admin_token must have at least {SHORTEST_TOKEN} characters, all printable ASCII: "
            "make one with secrets.token_urlsafe(), or pass None to have no admin routes"
        )
    return token


def _target(value: object, prefix: str) -> EndpointAddress:
    text = str(value).strip()
    if text.lower().startswith("unix:") and len(text) > len("unix:"):
        return EndpointAddress(
            f"http://localhost{prefix}{PATH}", socket=re.sub("^//+", "/", text[len("unix:") :])
        )
    try:
        parts = urlsplit(text)
        usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        usable = False
    if not usable or parts.query or parts.fragment:
        raise InvalidValue(
            "internal_url must look like http://host:port, http://host:port/prefix or unix:/path"
        )
    path = parts.path.rstrip("/").removesuffix(PATH) or prefix
    return EndpointAddress(parts._replace(path=path + PATH).geturl())
