"""An engine set up from an inventory, as a controller that had just started would have it."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from msgspec.structs import replace

from closeknit.apis import keys, kinds
from closeknit.apis.codec import naming
from closeknit.apis.core import BudgetStatus, Pod
from closeknit.apis.jobs import PodGang
from closeknit.apis.kinds import describe
from closeknit.apis.meta import Object
from closeknit.apis.scalars import FieldError
from closeknit.apis.workload import Workload, WorkloadStatus
from closeknit.convert.objects.run_times import to_run_times
from closeknit.convert.state.adoption import started_at
from closeknit.convert.state.check_states import is_reserved, with_checks
from closeknit.convert.state.engine_sync import EngineSync
from closeknit.convert.state.gangs import read_gang, refreshed
from closeknit.convert.state.kueue_jobs import inherited_annotations, is_foreign, with_annotations
from closeknit.convert.state.unreadable_gangs import salvage_gang
from closeknit.convert.state.workload_status import (
    admitted_at,
    names_its_nodes,
    read_hold,
)
from closeknit.convert.workloads.nodes_and_pods import disruptions_allowed, is_verification
from closeknit.convert.workloads.unreadable import refusal_warning
from closeknit.convert.workloads.warnings import job_warnings
from closeknit.convert.workloads.workloads import is_admitted, to_gang, why_exempt, why_passed_over
from closeknit.engine import Engine
from closeknit.files.inventory import Inventory
from closeknit.files.job_kinds import use_job_kinds
from closeknit.files.unqueued import UNQUEUED
from closeknit.jobs import adapter_for, suspend
from closeknit.model import (
    FrozenMap,
    Labels,
    Misconfigured,
)
from closeknit.model.cautions import Caution, Concern, texts
from closeknit.model.refusals import MissingReference
from closeknit.model.text import listing
from closeknit.planner.matching import JobObjects, match

_AFTER_ALL_ARRIVALS = 2**62


class OfflineCluster:
    """A cluster read once, from files or the API server, and loaded into an engine."""

    def __init__(self, inventory: Inventory, now: float) -> None:
        """Raises InputError for an unusable object in a file."""
        if inventory.count(kinds.JOB_KIND):  # It may have been read in another thread.
            use_job_kinds(inventory)
        self.now = now
        self.engine = Engine()
        self.jobs: dict[str, JobObjects] = {}
        """By the key of each gang in the engine."""
        self.left_out: dict[str, str] = {}
        """Why each job that has no gang has none, by `namespace/name`."""
        self._inventory = inventory
        self._sync = EngineSync(self.engine)
        self._sync.catalog.complete = inventory.from_cluster
        self._object_warnings: dict[tuple[str, Caution], list[str]] = defaultdict(list)
        self._configure()
        jobs, strays, self.left_out = match(inventory, self._sync.catalog)
        self._displaced = _displaced(inventory)
        for pod in strays:
            self._put_stray(pod)
        queued = []
        for objects in sorted(jobs, key=_sequence):
            workload = None
            with inventory.using(objects.source or objects.subject):
                workload = self._workload_of(objects)
            self._put_pods(objects.pods, workload.metadata.key if workload else None)
            queued += [(objects, workload)] if workload and not objects.finished else []
        for objects, workload in queued:
            with inventory.using(objects.source or objects.subject):
                self._put_gang(objects, workload)
        self._restore()
        self._fill_in_budgets()
        self.engine.review_bookings(now)

    def warnings(self) -> list[str]:
        return texts(self.cautions())

    def cautions(self) -> list[Caution]:
        about_jobs = sorted(
            each.about(f"{kind} {listing(sorted(keys))}")
            for (kind, each), keys in self._object_warnings.items()
        )
        refused = sorted(map(refusal_warning, self._inventory.refused))
        found = [*self._inventory.cautions(), *refused, *self._sync.cautions(), *about_jobs]
        if not self._inventory.count(kinds.NODE):
            fix = "add the output of `kubectl get nodes -o yaml`, or name a cluster with --context"
            live = self._inventory.from_cluster
            text = "The cluster has no Nodes." if live else f"There are no Nodes: {fix}."
            found.append(Caution(text, Concern.NO_NODES))
        return list(dict.fromkeys([*found, *self.engine.cautions()]))

    def warnings_of(self, key: str) -> list[str]:
        subject = self.jobs[key].subject
        return [
            f"{describe(subject)}: {text}" for text in job_warnings(subject, self._sync.catalog)
        ]

    def value(self, kind: kinds.Kind[Object], key: str) -> Any:
        """The model's value that is in force for an object, or None."""
        return self._sync.value(kind, key)

    def knows_start(self, key: str) -> bool:
        objects = self.jobs[key]
        recorded = objects.workload is not None and admitted_at(objects.workload) is not None
        return recorded or started_at(objects.subject, objects.job, objects.pods) is not None

    def status_of(self, key: str) -> WorkloadStatus | None:
        workload = self.jobs[key].workload if key in self.jobs else None
        return workload.status if workload else None

    def stop_pods(self, gang: str) -> None:
        """Play a gang's pods having gone."""
        for pod in self.jobs[gang].pods:
            self._sync.delete_pod(pod.metadata.key)

    def stop_pod(self, key: str) -> None:
        self._sync.delete_pod(key)

    def _warn(self, obj: Object, text: str, concern: Concern = Concern.NO_EFFECT) -> None:
        self._object_warnings[kinds.kind_name(obj), Caution(text, concern)].append(obj.metadata.key)

    def _configure(self) -> None:
        for error in self._inventory.refused:
            self._sync.refuse(error)
        for kind in kinds.CONFIGURATION:
            for obj in self._inventory.in_order(kind):
                with self._inventory.using(obj):
                    self._sync.put(obj)

    def _put_stray(self, pod: Pod) -> None:
        if pod.ended:
            return
        if not pod.holds_room and not is_verification(pod, self._sync.catalog):
            self._warn(
                pod,
                "it is not bound to a node and not part of a queued job, so it takes no room",
                Concern.NOT_QUEUED,
            )
        self._put_pods([pod], None)

    def _put_pods(self, pods: Sequence[Pod], gang: str | None) -> None:
        for pod in pods:
            with self._inventory.using(pod):
                self._sync.put_pod(pod, gang, self.now)
                if error := self._sync.error(kinds.POD, pod.metadata.key):
                    raise error
            if pod.holds_room and self.engine.node(pod.spec.node_name) is None:
                self._warn(pod, "it is bound to a node that is not in the input", Concern.INPUT)

    def _workload_of(self, objects: JobObjects) -> Workload | None:
        """The Workload that its pods count under. None for a job that is not queued."""
        subject, job, catalog = objects.subject, objects.job, self._sync.catalog
        queued, workload = objects.queued(catalog), objects.current_workload(catalog)
        if objects.finished or not queued:  # Bad input is refused all the same.
            ref = to_gang(workload, catalog, self.now, job).ref
        if objects.finished:
            self.left_out[ref] = "has finished or is being deleted"
            return workload if queued else None
        for text in job_warnings(subject, catalog):
            if queued or any(s in text for s in (keys.KUEUE, keys.OURS, keys.TOPOLOGY_POLICY)):
                self._warn(subject, text)
        if queued:
            return workload
        if objects.runs_apart:
            self.left_out[ref] = "began before it was queued, and is left alone"
        elif job and (cause := why_exempt(job)):
            self.left_out[ref] = f"is not queued: {cause}"
            system = subject.metadata.namespace in keys.SYSTEM_NAMESPACES
            if keys.QUEUE in subject.metadata.labels and system and not subject.metadata.owner:
                self._warn(
                    subject,
                    f"it {UNQUEUED}; nothing in a system namespace is queued",
                    Concern.RUNS_UNQUEUED,
                )
            elif keys.QUEUE in subject.metadata.labels:
                self._warn(
                    subject, f"it is not queued, so it is not planned: {cause}", Concern.NOT_QUEUED
                )
        elif job and (warning := why_passed_over(job, catalog)):
            self.left_out[ref] = f"is not queued: {warning.rstrip('.')}"
            self._warn(subject, warning)
        else:
            self.left_out[ref] = f"is not queued: it has no label {keys.QUEUE}"
            self._warn(
                subject,
                f"it is not queued, so it is not planned; add the label {keys.QUEUE}",
                Concern.NOT_QUEUED,
            )
        return None

    def _put_gang(self, objects: JobObjects, workload: Workload) -> None:
        job, pods = _as_serve_would_find(objects), objects.pods
        found = None
        with self._inventory.using(objects.source or objects.subject):
            found = read_gang(job, workload, pods, self._sync, self.now)
        gang, admission = found or salvage_gang(job, workload, pods, self._sync, self.now)[:2]
        stopped = not workload.spec.active or (job is not None and suspend.is_paused(job))
        if admission and (stopped or gang.key in self._displaced):
            admission = None
            gang = refreshed(gang, job, workload.status, pods, False, self._sync, self.now)
        if admission is None:
            position = self._inventory.position(objects.source or objects.subject)
            gang = replace(gang, order=gang.order or _AFTER_ALL_ARRIVALS + position)
        elif found and isinstance(gang.blocked, Misconfigured):
            missing = isinstance(gang.blocked, MissingReference)
            concern = Concern.MISSING_OBJECT if missing else Concern.NO_EFFECT
            self._warn(
                objects.subject,
                f"it is running, but could not start again. {gang.blocked.message()}",
                concern,
            )
        needed = admission.quota.pods - admission.unplaced if admission else 0
        admitted = admission is not None and not admission.reserved
        if admission and admitted and not names_its_nodes(workload) and len(pods) < needed:
            guessed = len(admission.nodes) > len(pods)
            outcome = "its nodes are guessed" if guessed else "only its quota is counted"
            self._warn(
                workload,
                f"it names no nodes and the input lacks some of its bound pods, so {outcome}",
            )
        # A victim's passes are for the reservation that it has lost.
        judged = admission is not None or workload.status.admission is None
        gang = with_checks(gang, workload.status, admitted=admitted) if judged else gang
        self.engine.put_gang(gang, admission)
        self.jobs[gang.key] = objects

    def _restore(self) -> None:
        for key, objects in sorted(self.jobs.items()):
            hold = objects.workload and read_hold(objects.workload)
            admission = self.engine.admission(key)
            if hold and (admission is None or admission.reserved):
                self.engine.restore_hold(hold)
            booking = objects.workload.status.closeknit.booking if objects.workload else ""
            if self.value(kinds.BOOKING, booking):  # One that the input leaves out has not ended.
                self.engine.restore_booked(key, booking)
        for queue in self._inventory.of(kinds.CLUSTER_QUEUE):
            with suppress(FieldError):  # The queue is warned of it.
                self.engine.restore_run_times(queue.metadata.name, to_run_times(queue.status))
        for workload in self._inventory.of(kinds.WORKLOAD):
            for each in workload.status.closeknit.defragmented:
                self.engine.record_eviction(each.at.timestamp(), each.lost_gpu_seconds)

    def _fill_in_budgets(self) -> None:
        """A budget written by hand has no status, which Kubernetes would work out from the pods."""
        budgets = self._inventory.of(kinds.BUDGET)
        budgets = [each for each in budgets if each.status.disruptions_allowed is None]
        healthy = self._healthy_pods() if budgets else {}
        for budget in budgets:
            with self._inventory.using(budget), naming(budget):
                allowed = disruptions_allowed(budget, healthy.get(budget.metadata.namespace, ()))
                self._sync.put(replace(budget, status=BudgetStatus(allowed)))

    def _healthy_pods(self) -> dict[str, list[Labels]]:
        """By namespace. A running gang stands for its pods, which the input may leave out."""
        healthy: dict[str, list[Labels]] = defaultdict(list)
        counted = set()
        for key, objects in self.jobs.items():
            gang, admission = self.engine.gang(key), self.engine.admission(key)
            if gang and admission:
                count = len(admission.nodes)
                healthy[gang.namespace] += [gang.pod_labels] * count
                counted |= {pod.metadata.key for pod in objects.pods}
        for pod in self._inventory.of(kinds.POD):
            meta = pod.metadata
            if pod.holds_room and not meta.deletion_timestamp and meta.key not in counted:
                healthy[meta.namespace].append(FrozenMap(meta.labels))
        return healthy


def _sequence(objects: JobObjects) -> tuple[bool, str]:
    """Guesses come last, so that they avoid the nodes that are known to be taken."""
    guessed = objects.workload is not None and not names_its_nodes(objects.workload)
    return guessed, objects.subject.metadata.key


def _displaced(inventory: Inventory) -> set[str]:
    """The victims of preemptions that the controller has begun, who may not know yet."""
    intents = (each.status.closeknit.intent for each in inventory.of(kinds.WORKLOAD))
    return {victim.workload for intent in intents if intent for victim in intent.victims}


def _as_serve_would_find(objects: JobObjects) -> Object | None:
    job, workload = objects.job, objects.workload
    if job is None or isinstance(job, PodGang):
        return job
    if workload is None:
        # On a cluster, a job that began and was suspended without us waits for its user.
        begun = job.metadata.generation and adapter_for(job).started_at(job)
        theirs = begun and adapter_for(job).suspended(job) and not suspend.state_of(job)
        return suspend.annotated(job, keys.STATE, keys.ADMITTED) if theirs else job
    by_hand = not (job.metadata.generation or suspend.state_of(job))
    begun = is_admitted(workload) and not is_reserved(workload.status)
    if by_hand and begun and is_foreign(workload):
        return suspend.resumed(job, workload.metadata.name, {})
    return with_annotations(job, inherited_annotations(job, workload))
