"""Putting the wiki and its queue together."""

import os
from collections.abc import AsyncIterator
from pathlib import Path

from aiohttp import web
from aiohttp.typedefs import Handler

import asyncjobs

from . import editing, layout, live, reading, reviewing
from .seed import seed
from .tasks import jobs
from .titles import BadTitle
from .wiki import WIKI, open_wiki


def create_app(
    database: str = "asyncjobs-demo.db",
    *,
    run_rate: float | str | None = None,
    mode: str = "loop",
    admin_token: str | None = None,
) -> web.Application:
    """The wiki, in a SQLite file that is created and seeded at its first start.

    The options are those of `asyncjobs.setup`. Raises `InvalidValue` or `InvalidType` for a wrong
    one, and `InvalidValue` for a URL in place of a file name.
    """
    if ":/" in str(database):
        raise asyncjobs.InvalidValue(
            "the demo keeps its pages in SQLite, in one file with its jobs, so it takes a file "
            "name such as asyncjobs-demo.db, not a URL. Your own app can use PostgreSQL."
        )
    jobs.database = os.path.expanduser(str(database).strip())
    app = web.Application(middlewares=[_refuse_bad_requests])
    asyncjobs.setup(app, jobs, run_rate=run_rate, mode=mode, admin_token=admin_token)
    app[layout.PACE] = layout.describe_pace(run_rate, mode)
    app[layout.HAS_DASHBOARD] = admin_token is not None
    app.cleanup_ctx.append(_wiki)
    app.on_shutdown.append(live.close_sockets)
    app.on_response_prepare.append(editing.report_duration)
    app.add_routes([*reading.routes, *editing.routes, *reviewing.routes, *live.routes])
    app.router.add_static(f"{live.UNCOUNTED}/static", Path(__file__).with_name("static"))
    return app


async def _wiki(app: web.Application) -> AsyncIterator[None]:
    async with open_wiki(str(jobs.database)) as wiki:
        await seed(wiki)
        app[WIKI] = wiki
        yield


@web.middleware
async def _refuse_bad_requests(request: web.Request, handler: Handler) -> web.StreamResponse:
    if request.method == "POST" and _from_another_site(request):
        return await layout.refusal(request, 403, "This form was sent from another site.")
    try:
        return await handler(request)
    except BadTitle as error:
        return await layout.refusal(request, 400, str(error))


def _from_another_site(request: web.Request) -> bool:
    # Browsers send at least one of these with a form. A script sends neither, and is welcome.
    if site := request.headers.get("Sec-Fetch-Site"):
        return site != "same-origin"
    origin = request.headers.get("Origin")
    return origin is not None and origin.partition("://")[2] != request.host
