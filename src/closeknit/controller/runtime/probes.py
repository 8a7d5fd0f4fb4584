"""The liveness and readiness probes, `/healthz` and `/readyz`."""

from collections.abc import Callable

from aiohttp import web


def probe_app(
    why_unready: Callable[[], str], app: web.Application | None = None
) -> web.Application:
    """Add the probes to `app`, or to a new one. It is ready while `why_unready` gives no text."""

    async def healthz(_: web.Request) -> web.Response:
        return web.Response(text="ok\n")

    async def readyz(_: web.Request) -> web.Response:
        why = why_unready()
        return web.Response(status=503 if why else 200, text=f"{why or 'ok'}\n")

    app = app or web.Application()
    app.add_routes([web.get("/healthz", healthz), web.get("/readyz", readyz)])
    return app
