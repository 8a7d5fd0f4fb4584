"""Wires the watches to the engine, and the engine's decisions to the writers."""

import asyncio
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from math import inf

import msgspec

from closeknit.apis import kinds
from closeknit.apis.codec import ObjectError, naming
from closeknit.apis.core import Node, Pod
from closeknit.apis.kinds import Kind
from closeknit.apis.meta import Object
from closeknit.apis.salvage import check_whole, decode_leniently
from closeknit.apis.workload import Workload
from closeknit.controller.lifecycle.checks import LifecycleChecks
from closeknit.controller.lifecycle.object_index import ObjectIndex
from closeknit.controller.lifecycle.restore import restore
from closeknit.controller.lifecycle.transitions import Transitions
from closeknit.controller.reconcilers.kueue_finalizers import Finalizers
from closeknit.controller.reconcilers.node_verification import Verifier
from closeknit.controller.reconcilers.notices import NoticePublisher
from closeknit.controller.reconcilers.orphan_pods import OrphanPodCollector
from closeknit.controller.reconcilers.pending_reasons import PendingReasonPublisher
from closeknit.controller.reconcilers.pod_group_status import PodGroupReconciler
from closeknit.controller.reconcilers.queue_status import QueueStatuses
from closeknit.controller.reconcilers.scale_down import ScaleDownGuard
from closeknit.controller.reconcilers.workload import WorkloadReconciler
from closeknit.controller.runtime.event_recorder import EventRecorder
from closeknit.controller.runtime.heap import keep_trimmed
from closeknit.controller.runtime.loop_lag import watch_loop
from closeknit.controller.runtime.operator_versions import crd_reflectors
from closeknit.controller.runtime.watches import reflector_for
from closeknit.controller.runtime.workqueue import WorkQueue
from closeknit.controller.server.watch_cache import WatchCache
from closeknit.controller.state.record import GangRecord
from closeknit.convert.state.engine_sync import EngineSync
from closeknit.engine import Engine
from closeknit.engine.nodes.work import SECOND
from closeknit.errors import InputError
from closeknit.install.crds import WITH_STATUS
from closeknit.jobs import is_job
from closeknit.jobs.membership import Group
from closeknit.kube import ApiError, Client
from closeknit.model.text import listing

_WORKERS = 32
_ADMISSIONS_AT_ONCE = 16
_WORK_AT_ONCE = SECOND // 20
_SHORTEST_REST = 0.002
_GIVE_WAY = 1.0
"""The most seconds for which a deferred search waits for urgent writes."""
_TICK = 10.0


class Controller:
    """The scheduler during one term as leader.

    Watch events update the engine and the gang records. A loop asks the engine for decisions, and
    a work queue writes each changed gang to the API server.
    """

    def __init__(self, client: Client) -> None:
        self._client = client
        self.engine = Engine()
        self.sync = EngineSync(self.engine)
        self.sync.catalog.complete = True
        self._changed = asyncio.Event()
        self._queue = WorkQueue(self._reconcile, lambda key: self._reconciler.is_urgent(key))
        self.transitions = Transitions(self.sync, self._queue.add)
        self._checks = LifecycleChecks(self.transitions, self._queue.add_at)
        self._index = ObjectIndex(self.transitions, self._checks)
        self._events = EventRecorder(client, lambda: self._queue.working)
        self._reconciler = WorkloadReconciler(
            client, self.transitions, self._index, self._checks, self._events
        )
        self._statuses = QueueStatuses(client, self.sync)
        self._finalizers = Finalizers(client)
        requests = self._reconciler.requests.reflector
        self._scale_down = ScaleDownGuard(
            client, self.engine, lambda: self._queue.working, lambda: requests.listed
        )
        # Each kind is listed after those that are needed to read it.
        owners = (*kinds.CONFIGURATION, *kinds.job_kinds(), *kinds.GROUP_OWNERS)
        watched = (*owners, kinds.POD, kinds.WORKLOAD)
        self._reflectors = [reflector_for(client, kind, self) for kind in watched]
        self._reflectors.append(requests)
        self._reflectors += crd_reflectors(client, self._set_unsupported)
        self.cache = WatchCache(self._reflectors)
        """What the watches have read before `rebuild`."""

    async def check_api(self) -> None:
        """Fail early, and in plain words, where the CRDs are missing."""
        missing = []
        for kind in (*kinds.KINDS, *kinds.in_house()):
            try:
                await self._client.request("GET", kind.path(), params={"limit": "1"}, retries=6)
            except ApiError as error:
                if error.status != 404:
                    raise
                missing += [] if kinds.may_be_absent(kind) else [kind.name]
        if missing:
            raise InputError(
                f"the cluster at {self._client.server} does not serve {listing(missing, most=3)}; "
                "install the CRDs with `closeknit manifests --crds | kubectl apply -f -`"
            )

    async def rebuild(self) -> None:
        """Read everything as it is now. Nothing is decided or written before this has ended."""
        await self.cache.catch_up()
        await self.cache.load(self._index.pods.load_unmanaged)
        restore(self.transitions, self._index, self._checks, time.time())

    async def run(self) -> None:
        explainer = PendingReasonPublisher(self.transitions, lambda: self._queue.backlog > 0)
        await asyncio.gather(
            *(reflector.follow() for reflector in self._reflectors),
            self._decide(),
            self._queue.run(_WORKERS),
            self._events.run(),
            explainer.run(),
            NoticePublisher(self.transitions).run(),
            self._statuses.run(),
            self._finalizers.run(),
            self._scale_down.run(),
            Verifier(self._client, self.engine).run(),
            OrphanPodCollector(self._client, self._index).run(),
            PodGroupReconciler(self._client, self._index, self._events).run(),
            self._tick(),
            watch_loop(self.transitions.decision_log.metrics.loop_blocked),
            keep_trimmed(),
        )

    def put(self, kind: Kind[Object], namespace: str, name: str, body: msgspec.Raw) -> None:
        if kind in WITH_STATUS and kind != kinds.WORKLOAD:
            self._statuses.put(kind, namespace, name, body)
        with self._noticing(kind, namespace, name):
            try:
                obj = decode_leniently(kind, body)
            except ObjectError as error:
                if kind in kinds.CONFIGURATION:
                    self.sync.refuse(error)
                raise
            self._finalizers.notice(obj)
            if isinstance(obj, Node):
                self._scale_down.notice(obj, body)
            if isinstance(obj, Pod):
                self._index.put_pod(obj)
            elif isinstance(obj, Workload):
                self._index.put_workload(obj)
            elif is_job(obj):
                self._index.put_job(obj, body)
            elif kind in kinds.GROUP_OWNERS:
                self._index.pod_groups.put_owner(obj)
            else:
                self.sync.put(obj)
            # Raised last, to be logged: what could be read of it is in force.
            with naming(obj):
                check_whole(obj)
            if kind == kinds.POD and (refused := self.sync.error(kind, obj.metadata.key)):
                raise refused

    def delete(self, kind: Kind[Object], namespace: str, name: str) -> None:
        with self._noticing(kind, namespace, name):
            if kind == kinds.POD:
                self._index.delete_pod(f"{namespace}/{name}")
            elif kind == kinds.WORKLOAD:
                self._index.delete_workload(f"{namespace}/{name}")
            elif kind in kinds.job_kinds():
                self._index.delete_job(kind.name, namespace, name)
            elif kind in kinds.GROUP_OWNERS:
                self._index.pod_groups.delete_owner(Group(kind, namespace, name))
            else:
                self._statuses.delete(kind, namespace, name)
                self.sync.delete(kind, namespace, name)
                if kind == kinds.NODE:
                    self._scale_down.forget(name)

    def _set_unsupported(self, kind: Kind[Object], why: str | None) -> None:
        with self._noticing(kind, "", ""):
            self.sync.catalog.set_unsupported(kind, why)

    @contextmanager
    def _noticing(self, kind: Kind[Object], namespace: str, name: str) -> Iterator[None]:
        """Wake whatever a change bears on. An event that changes no value wakes nothing."""
        key = f"{namespace}/{name}".lstrip("/")
        value, catalog = self.sync.value(kind, key), self.sync.catalog.version
        try:
            yield
        finally:
            changed = self.sync.value(kind, key) != value
            everything = self.sync.catalog.version != catalog or (changed and kind == kinds.POLICY)
            if changed or kind not in kinds.CONFIGURATION or kind in kinds.SURROUNDINGS:
                self._changed.set()
            if not self._index.loading:
                if changed and kind == kinds.NODE:
                    self._wake(self.transitions.on_node(name))
                if everything or (changed and self._bears_on_checks(kind, key, value)):
                    self._wake(self.transitions.records.values())
                if everything or (changed and kind == kinds.LOCAL_QUEUE):
                    self._index.reconsider()

    def _bears_on_checks(self, kind: Kind[Object], key: str, old: object) -> bool:
        """Whether a changed object may alter which admission checks a gang has."""
        if kind == kinds.CLUSTER_QUEUE:
            return any(getattr(each, "checks", ()) for each in (old, self.sync.value(kind, key)))
        return kind in (kinds.ADMISSION_CHECK, kinds.PROVISIONING_CONFIG)

    def _wake(self, records: Iterable[GangRecord]) -> None:
        for record in records:
            self._queue.add(record.key)

    async def _reconcile(self, key: str) -> None:
        try:
            await self._reconciler.reconcile(key)
        finally:
            if key not in self.transitions.records:
                self._queue.forget(key)
            self._changed.set()

    async def _decide(self) -> None:
        """The scheduling loop. A failure ends the process, which is safer than half a decision.

        It rests for as long as it has worked, which leaves the webhook and the writers half the
        time. The searches that a long line has put off rest apart, so they hold up no admission.
        """
        rested_at = 0.0
        while True:
            self._changed.clear()
            began = time.time()
            decided = self._decide_once(catch_up=False)
            rest, began = time.time() - began, time.time()
            if not decided and began >= self._search_due(rested_at):
                decided = self._decide_once(catch_up=True)
                rested_at = 2 * time.time() - began
            await asyncio.sleep(max(rest, _SHORTEST_REST))
            if not decided:
                due = min(self.engine.next_wake() or inf, self._search_due(rested_at))
                with suppress(TimeoutError):
                    async with asyncio.timeout(None if due == inf else due - time.time()):
                        await self._changed.wait()

    def _search_due(self, rested_at: float) -> float:
        """When the next deferred search may begin. It would hold up the writes under way."""
        return rested_at + _GIVE_WAY * self._queue.has_urgent if self.engine.is_searching else inf

    def _decide_once(self, *, catch_up: bool) -> bool:
        """Returns whether anything was decided."""
        self._index.settle()
        now = time.time()
        decisions = self.engine.decide(now, _ADMISSIONS_AT_ONCE, _WORK_AT_ONCE, catch_up=catch_up)
        self.transitions.decision_log.decided(decisions, time.time() - now)
        if not self.engine.stopped_early:
            self.transitions.undecided.clear()
        for decision in decisions:
            self.transitions.carry_out(decision, now)
        return bool(decisions)

    async def _tick(self) -> None:
        """Look for stuck pods now and then, and let the engine make its slow periodic pass."""
        while True:
            await asyncio.sleep(_TICK)
            self._index.pods.give_up_on_stuck_pods(time.time())
            self._changed.set()
