"""The `closeknit` command with more routes, at which tests ask how far `serve` has caught up.

Nothing in the API server can show that. Watches of different kinds are not ordered with each
other, and gangs are reconciled concurrently, so the answer to a marker object says nothing about
other objects. The routes only look: they wake nothing, and so hide no missed wake-up.
"""

import asyncio
import json
import time

from aiohttp import web

from closeknit.cli import main
from closeknit.controller.server import routes
from closeknit.controller.server.manager import Controller
from closeknit.kube import ApiError, KubeError
from closeknit.kube import reflector as reflector_module

_leading = []


class Progress:
    """What the leading controller has yet to do about the present state of the cluster."""

    def __init__(self, controller):
        self._controller = controller
        self._deciding = True
        self._connections = asyncio.Semaphore(3)  # Each new one costs a TLS handshake.
        decide = controller.engine.decide

        def noted(*arguments, **options):
            decisions = decide(*arguments, **options)
            self._deciding = bool(decisions)
            return decisions

        controller.engine.decide = noted

    async def outstanding(self):
        if unfinished := self._unfinished():
            return unfinished  # Listing every kind is dear, and could not change the answer.
        reflectors = self._controller._reflectors
        listed = await asyncio.gather(*map(self._versions, reflectors))
        # No await follows, so all of this is true at one moment.
        return self._unfinished() + [
            f"the watch of {reflector.path}"
            for reflector, versions in zip(reflectors, listed, strict=True)
            if versions != reflector._seen
        ]

    def _unfinished(self):
        controller, queue = self._controller, self._controller._queue
        now, due = time.time(), controller.engine.next_wake()
        behind = {}
        behind["a round of decisions"] = self._deciding or controller._changed.is_set()
        behind["a deferred search"] = controller.engine.is_searching
        behind["the engine's timer"] = due is not None and due <= now
        behind["the work queue"] = queue.backlog or queue.working
        behind["a gang's timer"] = any(moment <= now for moment, _ in queue._timers.values())
        return [what for what, is_behind in behind.items() if is_behind]

    def revisions(self):
        """How far it has read each resource's watches."""
        found = {}
        for reflector in self._controller._reflectors:
            plural, read = reflector.path.rpartition("/")[2], int(reflector._version or 0)
            found[plural] = min(read, found.get(plural, read))
        return found

    async def _versions(self, reflector):
        try:
            async with self._connections:
                items = await self._controller._client.items(reflector.path, reflector._params)
        except KubeError as error:
            return {} if isinstance(error, ApiError) and error.status == 404 else None
        found = (json.loads(bytes(item))["metadata"] for item in items)
        return {(m.get("namespace", ""), m["name"]): m["resourceVersion"] for m in found}


async def _answer(request):
    # A timer on the controller's own loop fires after all of its earlier ones.
    await asyncio.sleep(float(request.query["after"]))
    if not _leading:
        raise web.HTTPNotFound
    return web.json_response(await _leading[0].outstanding())


async def _tell_revisions(request):
    if not _leading:
        raise web.HTTPNotFound
    return web.json_response(_leading[0].revisions())


def _observe():
    # A standby then catches up as it would on a large cluster, wherever a kind has 20 objects.
    assert reflector_module._LISTED_A_SECOND
    reflector_module._LISTED_A_SECOND = 20
    run, probe_app = Controller.run, routes.probe_app

    async def observed_run(controller):
        _leading.append(Progress(controller))
        try:
            await run(controller)
        finally:
            _leading.clear()

    def with_route(why_unready, app):
        app.router.add_get("/outstanding", _answer)
        app.router.add_get("/revisions", _tell_revisions)
        return probe_app(why_unready, app)

    Controller.run, routes.probe_app = observed_run, with_route


def run():
    _observe()
    main()


if __name__ == "__main__":
    run()
