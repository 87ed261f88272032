"""`asyncjobs serve`."""

import sys
from argparse import Namespace

from aiohttp import web

from ...web import settings
from ...web.aiohttp_adapter import Adapter
from ...web.service import Service
from .. import stopping, terminal
from ..hosting import aiohttp_lifetime
from ..listening import listen
from ..target import TOKEN_VARIABLE, opened


async def serve(args: Namespace) -> int:
    with stopping.on_signal() as stop:
        async with opened(args, needs_code=True) as target:
            target.make_room(args)
            options = target.web_options()
            if args.on_request:
                # Credit comes only from the endpoint, since no page is served here.
                options.update({"run_rate": 1, "max_wait": None})
            checked = settings.check("serve", options)
            server = web.Application()
            Adapter(server, Service(target.jobs, checked, dedicated=True))
            async with target.started(), aiohttp_lifetime(server) as runner:
                address = await listen(runner, args.host, args.port, args.unix)
                _announce(address, checked, args.on_request)
                await stop.wait()
    return 0


def _announce(address: str, checked: settings.WebSettings, on_request: bool) -> None:
    terminal.say(f"Running jobs {'when pages ask' if on_request else 'as they are ready'}.")
    terminal.say(f"internal_url: {address}")
    if checked.admin_token is None:
        terminal.say(f"Dashboard: off. Give the app an admin_token, or set {TOKEN_VARIABLE}.")
    else:
        where = f"{address}, at " if address.startswith("unix:") else address
        terminal.say(f"Dashboard: {where}{checked.prefix}/")
    sys.stdout.flush()
