"""The HTTP routes at `serve`'s `--listen` address: the dashboard, the metrics and the probes."""

import time
from collections.abc import Callable, Hashable, Sequence
from functools import partial

from aiohttp import web

from closeknit.apis.workload import WorkloadStatus
from closeknit.controller.lifecycle.transitions import Transitions
from closeknit.controller.runtime.probes import probe_app
from closeknit.controller.server.gauges import exposition
from closeknit.convert.workloads.warnings import job_warnings
from closeknit.dashboard.guard import Guard
from closeknit.dashboard.site import Site
from closeknit.dashboard.source import HistoryEntry, recorded_history
from closeknit.dashboard.usage import UsageReader, without_database
from closeknit.forking import Answers, Unanswered
from closeknit.kube import Client

_MAX_PAGE_AGE = 10
"""Seconds after which a page is made again though nothing has happened."""
_PROMETHEUS_TEXT = "text/plain; version=0.0.4; charset=utf-8"
_LEADER = b"""# HELP closeknit_leader 1 on the replica that schedules.
# TYPE closeknit_leader gauge
closeknit_leader"""


class LiveSource:
    """Gives the dashboard the running controller's state, as a `dashboard.source.Source`."""

    live = True

    def __init__(self, transitions: Transitions, title: str) -> None:
        self.title = title
        self.switch_to(transitions)

    def switch_to(self, transitions: Transitions) -> None:
        self.transitions, self._sync = transitions, transitions.sync
        self.engine, self.catalog = transitions.engine, transitions.sync.catalog

    @property
    def now(self) -> float:
        return time.time()

    def stamp(self) -> Hashable:
        return self.engine.version, self.transitions.decision_log.length, self.now // _MAX_PAGE_AGE

    def warnings(self) -> list[str]:
        return [*self._sync.warnings(), *self.engine.warnings()]

    def warnings_of(self, key: str) -> list[str]:
        record = self.transitions.records.get(key)
        return (
            list(job_warnings(record.job or record.desired_workload, self.catalog))
            if record
            else []
        )

    def knows_start(self, key: str) -> bool:
        return True

    def status_of(self, key: str) -> WorkloadStatus | None:
        record = self.transitions.records.get(key)
        return record.status if record else None

    def stop_pods(self, gang: str) -> None:
        for pod in self.transitions.records[gang].pods:
            self.stop_pod(pod)

    def stop_pod(self, key: str) -> None:
        self._sync.delete_pod(key)

    def history(self, key: str) -> Sequence[HistoryEntry]:
        """The gang's history: first from its Workload's status, then as this process saw it."""
        records = self.transitions.records
        record = records.get(key) or next((r for r in records.values() if r.gang.ref == key), None)
        if record is None:
            return ()
        queued, *recorded = recorded_history(record.gang, record.status)
        # A status has whole seconds, so its copy of an event looks a little older.
        seen_from = record.history[0].at - 2 if record.history else self.now
        return [queued, *(each for each in recorded if each.at < seen_from), *record.history]

    def recent(self) -> Sequence[HistoryEntry]:
        return self.transitions.decision_log.recent


def build_app(
    client: Client,
    live: LiveSource,
    ready: Callable[[], bool],
    why_idle: Callable[[], str],
    usage: UsageReader = without_database,
) -> web.Application:
    """`why_idle` gives a sentence while this replica is not scheduling, and else nothing."""
    scrapes = Answers(0)

    def why_unready() -> str:
        return "" if ready() else "reading the cluster, or waiting for its first call"

    async def metrics(_: web.Request) -> web.Response:
        if why := why_unready():
            return web.Response(status=503, text=f"{why}\n")
        if why_idle():
            return _exposed(_LEADER + b" 0\n")
        transitions = live.transitions
        stamp = transitions.engine.version, transitions.decision_log.length, int(time.time())
        try:
            body = await scrapes.get(None, stamp, partial(exposition, transitions))
        except Unanswered as error:
            return web.Response(status=503, text=f"{error}\n")
        return _exposed(body + _LEADER + b" 1\n")

    app = Site(live, Guard(client), why_idle, usage).app()
    app.router.add_get("/metrics", metrics)
    return probe_app(why_unready, app)


def _exposed(body: bytes) -> web.Response:
    return web.Response(body=body, headers={"Content-Type": _PROMETHEUS_TEXT})
