"""Gives a record that Kueue last handled the notes that closeknit would have kept.

Nothing is written here. The job's annotations are written first and the Workload's notes second,
so a process that is killed between the two works all of it out again.
"""

from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property, partial
from itertools import zip_longest

from closeknit.apis import keys
from closeknit.apis import workload as wire
from closeknit.apis.codec import ObjectError
from closeknit.apis.core import Pod
from closeknit.apis.jobs import PodGang
from closeknit.apis.meta import Object
from closeknit.apis.scalars import to_time
from closeknit.controller.lifecycle.transitions import Transitions
from closeknit.controller.state.ranks import NO_INDEX, live_pods, node_of
from closeknit.controller.state.record import GangRecord
from closeknit.convert.state.workload_status import names_its_nodes, read_admission
from closeknit.convert.workloads.workloads import is_admitted
from closeknit.jobs import adapter_for, suspend
from closeknit.jobs.adapter import GATE, is_gated
from closeknit.model import (
    HOSTNAME,
    Admission,
    Resources,
)
from closeknit.planner.assumed_nodes import AssumedNodes


def is_foreign(record: GangRecord) -> bool:
    """Whether closeknit has left no notes on its Workload, or Kueue has outdated them."""
    return record.status.closeknit == wire.Extras() and not (record.finished or record.gone)


def with_inherited(job: Object, record: GangRecord) -> Object:
    for key, value in record.inherited.items():
        job = suspend.annotated(job, key, value)
    return job


def inherit_job(record: GangRecord) -> None:
    """Work out what Kueue added to its templates, and set aside our annotations from before."""
    job, workload = record.job, record.workload
    if job is None or workload is None or record.finished or isinstance(job, PodGang):
        return
    foreign, state = is_foreign(record), suspend.state_of(job)
    runs = not record.suspended and is_admitted(workload)
    wanted: dict[str, str | None] = {}
    if (runs and foreign) or _shows_an_admission(job):
        if foreign or not suspend.is_injected(job) or (runs and state != keys.ADMITTED):
            submitted = {each.name: each.template for each in workload.spec.pod_sets}
            wanted[keys.INJECTED] = suspend.added_since(job, submitted)
    elif foreign:
        wanted[keys.INJECTED] = None
    if foreign and (runs or state):
        wanted[keys.STATE] = keys.ADMITTED if runs else keys.QUEUED
    has = job.metadata.annotations
    record.inherited = {key: value for key, value in wanted.items() if has.get(key) != value}
    record.job = with_inherited(job, record)


def _shows_an_admission(job: Object) -> bool:
    return any(
        keys.POD_SET in each.metadata.labels or GATE in each.spec.scheduling_gates
        for each in adapter_for(job).templates(job).values()
    )


class Takeover:
    def __init__(self, transitions: Transitions, now: float) -> None:
        self._transitions = transitions
        self._now = now

    def admission(self, record: GangRecord, workload: wire.Workload) -> Admission | None:
        """What it has from Kueue, with each rank where its pod is. Raises ObjectError."""
        transitions, now = self._transitions, self._now
        if not is_admitted(workload):
            evicted = workload.condition("Evicted")
            if workload.status.admission and evicted:
                transitions.evict(record, evicted.reason, evicted.message, now)
            return None
        admitted = workload.condition("Admitted")
        if workload.status.admission_checks and not (admitted and admitted.status == "True"):
            transitions.evict(record, "OutOfSync", "Its admission checks had not passed.", now)
            return None
        live = live_pods(record.job, record.pods.values()) if record.job else {}
        places = {name: [(i, self._place(p)) for i, p in pods] for name, pods in live.items()}
        locate = partial(self._locate, workload, places) if record.job else None
        admission = read_admission(workload, record.gang, transitions.sync, now, locate)
        if admission is None:
            return None
        record.update_own_status(queue=workload.spec.queue_name)
        if record.job and not names_its_nodes(workload):
            nodes = (wire.RankNodes(each.pod_set, at.nodes) for each, at in admission.placed)
            record.update_own_status(pod_sets=tuple(nodes))
        if _has_begun(record):
            completion_indexes = (
                _completion_indexes(each.pod_set, at.nodes, places.get(each.pod_set, ()))
                for each, at in admission.placed
            )
            record.update_own_status(
                released_at=to_time(admission.quota.at),
                indexes=tuple(filter(None, completion_indexes)),
            )
        return admission

    def _place(self, pod: Pod) -> str:
        """A pod that Kueue has released may not be bound yet."""
        hostname = "" if is_gated(pod) else pod.spec.node_selector.get(HOSTNAME, "")
        return node_of(pod) or (hostname and self._transitions.sync.node_named(hostname))

    def _locate(
        self,
        workload: wire.Workload,
        places: dict[str, list[tuple[int | None, str]]],
        pod_set: str,
        requests: Resources,
        count: int,
        domains: Sequence[dict[str, str]],
    ) -> Sequence[str]:
        bound = [node for _, node in places.get(pod_set, ()) if node]
        if len(bound) >= count:
            return bound
        domains = domains or [self._flavor_labels(workload, pod_set)] * count
        return self._assumed.locate(bound, requests, domains)

    def _flavor_labels(self, workload: wire.Workload, pod_set: str) -> dict[str, str]:
        admission = workload.status.admission or wire.Admission()
        chosen = (each.flavors for each in admission.pod_set_assignments if each.name == pod_set)
        flavors = filter(None, map(self._transitions.engine.flavor, next(chosen, {}).values()))
        return {key: value for each in flavors for key, value in each.node_labels.items()}

    @cached_property
    def _assumed(self) -> AssumedNodes:
        """It knows of every node that a queued job is promised or runs on."""
        transitions, assumed = self._transitions, AssumedNodes(self._transitions.engine.nodes())
        for record in transitions.records.values():
            workload = record.workload
            if workload is None or not is_admitted(workload):
                continue
            try:
                admission = read_admission(workload, record.gang, transitions.sync, self._now)
            except ObjectError:
                continue
            live = live_pods(record.job, record.pods.values()) if record.job else {}
            for each, at in (
                zip_longest(admission.quota.pod_sets, admission.placement) if admission else ()
            ):
                for node in (at and at.nodes) or (
                    node_of(pod) for _, pod in live.get(each.pod_set, ())
                ):
                    assumed.charge(node, each.requests)
        return assumed


def _has_begun(record: GangRecord) -> bool:
    """If so, it is too late to hold its pods back for each other."""
    if record.job is None:
        return False
    if any(not pod.spec.scheduling_gates for pod in record.pods.values()):
        return True
    return not record.suspended and not suspend.gates_its_pods(record.job)


def _completion_indexes(
    pod_set: str, nodes: Sequence[str], places: Sequence[tuple[int | None, str]]
) -> wire.RankIndexes | None:
    """Kueue may have put any index on any of the nodes. None where each is on its own rank's."""
    placed = {index: node for index, node in places if index is not None and node}
    completion_indexes = [NO_INDEX if rank in placed else rank for rank in range(len(nodes))]
    free = defaultdict(list)
    for rank in reversed(range(len(nodes))):
        if placed.get(rank) == nodes[rank]:
            completion_indexes[rank] = rank
            del placed[rank]
        else:
            free[nodes[rank]].append(rank)
    for index, node in placed.items():
        if free[node]:
            completion_indexes[free[node].pop()] = index
    usual = completion_indexes == list(range(len(nodes)))
    return None if usual else wire.RankIndexes(pod_set, tuple(completion_indexes))
