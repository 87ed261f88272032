"""URLs for cron services, which can send neither a header nor a POST."""

from urllib.parse import quote, urlencode

from .. import signing


def signed_url(token: str, path: str, actions: str | None = None) -> str:
    """`path`, which lies under the prefix, with a query that allows only it and these actions."""
    query = {}
    if actions is not None:
        # A space before a token would be taken for an unescaped "+".
        query["actions"] = ",".join(map(str.strip, actions.split(",")))
    query["auth"] = signature(token, path, query.get("actions"))
    return f"{quote(path)}?{urlencode(query, safe=',', quote_via=quote)}"


def signature(token: str, path: str, actions: str | None) -> str:
    """The value of `auth=`. It does not reveal the token, and dies with it."""
    return signing.sign(token.strip(), path, *([] if actions is None else [actions]))
