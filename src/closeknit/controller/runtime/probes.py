"""`/healthz` and `/readyz`."""

from collections.abc import Callable

from aiohttp import web


def with_probes(app: web.Application, why_unready: Callable[[], str]) -> web.Application:
    async def healthz(_: web.Request) -> web.Response:
        return web.Response(text="ok\n")

    async def readyz(_: web.Request) -> web.Response:
        why = why_unready()
        return web.Response(status=503 if why else 200, text=f"{why or 'ok'}\n")

    app.add_routes([web.get("/healthz", healthz), web.get("/readyz", readyz)])
    return app


def probes_alone(why_unready: Callable[[], str]) -> web.Application:
    """For a process that has no dashboard to show."""
    return with_probes(web.Application(), why_unready)
