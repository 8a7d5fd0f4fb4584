"""Prometheus gauges, computed from the engine at each scrape, so that no stale series stays."""

import math
import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from prometheus_client import generate_latest
from prometheus_client.core import GaugeMetricFamily

from closeknit.controller.lifecycle.transitions import Transitions
from closeknit.controller.state.gauge_definitions import GAUGES
from closeknit.controller.state.metrics import ROLE
from closeknit.model import CPU, ClusterQueue, Gang, LocalQueue
from closeknit.model.bookings import BookingPhase
from closeknit.model.cluster_map import NodeState, TopologyMap


def exposition(transitions: Transitions) -> bytes:
    """The text of `/metrics`. Call it in a forked process, as it is slow on a large cluster."""
    metrics = transitions.decision_log.metrics
    metrics.start_at_zero(queue.name for queue in transitions.engine.cluster_queues())
    return generate_latest(metrics.registry) + generate_latest(_Gauges(transitions, time.time()))


class _Gauges:
    def __init__(self, transitions: Transitions, now: float) -> None:
        self._transitions, self._engine, self._now = transitions, transitions.engine, now
        self._families: dict[str, GaugeMetricFamily] = {}

    def collect(self) -> Iterable[GaugeMetricFamily]:
        engine = self._engine
        by_queue, by_local_queue = defaultdict(list), defaultdict(list)
        for gang in engine.gangs():
            by_queue[engine.cluster_queue_of(gang)].append(gang)
            by_local_queue[gang.namespace, gang.queue].append(gang)
        for queue in engine.cluster_queues():
            self._count("kueue_", by_queue[queue.name], cluster_queue=queue.name)
            self._quota(queue)
            self._gangs(queue.name, by_queue[queue.name])
        for local in engine.local_queues():
            gangs = by_local_queue[local.namespace, local.name]
            self._local_queue(local, gangs)
        if engine.policy.fair_sharing:
            self._shares(engine.cluster_queues())
        self._bookings()
        maps = engine.cluster_map(self._now)
        self._slots(maps)
        self._nodes(maps)
        return self._families.values()

    def _set(self, prefix: str, metric: str, value: float, /, **labels: str) -> None:
        if prefix.startswith("kueue"):
            labels["replica_role"] = ROLE
        name = prefix + metric
        names, text = GAUGES[name]
        if name not in self._families:
            self._families[name] = GaugeMetricFamily(name, text, labels=names)
        self._families[name].add_metric([labels[each] for each in names], value)

    def _count(self, prefix: str, gangs: Sequence[Gang], **owner: str) -> None:
        waiting = [gang for gang in gangs if not self._engine.admission(gang.key)]
        fresh = sum(gang.key in self._transitions.undecided for gang in waiting)
        for status, count in (("active", fresh), ("inadmissible", len(waiting) - fresh)):
            self._set(prefix, "pending_workloads", count, **owner, status=status)
        holding = list(filter(None, (self._engine.admission(gang.key) for gang in gangs)))
        self._set(prefix, "reserving_active_workloads", len(holding), **owner)
        self._set(
            prefix, "admitted_active_workloads", sum(not e.reserved for e in holding), **owner
        )

    def _local_queue(self, local: LocalQueue, gangs: Sequence[Gang]) -> None:
        namespace, name = local.namespace, local.name
        prefix, owner = "kueue_local_queue_", {"name": name, "namespace": namespace}
        self._count(prefix, gangs, **owner)
        status = self._engine.local_queue_status(namespace, name)
        if self._engine.policy.admission_fair_sharing:
            owners = {**owner, "cluster_queue": local.cluster_queue}
            self._set(prefix, "admission_fair_sharing_usage", status.weighted_usage, **owners)
        for each in status.usage:
            labels = {**owner, "flavor": each.flavor, "resource": each.resource}
            for metric, usage in (
                ("resource_usage", each.admitted),
                ("resource_reservation", each),
            ):
                self._set(prefix, metric, _in_units(each.resource, usage.total), **labels)

    def _quota(self, queue: ClusterQueue) -> None:
        status = self._engine.queue_status(queue.name)
        current = "active" if status.reason == "Ready" else "pending"
        for each in ("pending", "active", "terminating"):
            labels = {"cluster_queue": queue.name, "status": each}
            self._set("kueue_", "cluster_queue_status", each == current, **labels)
        owner = {"cohort": queue.cohort or "", "cluster_queue": queue.name}
        used = {(each.flavor, each.resource): each for each in status.usage}
        for quota in (quota for group in queue.resource_groups for quota in group.quotas):
            labels = {**owner, "flavor": quota.flavor, "resource": quota.resource}
            for metric, amount in (
                ("nominal_quota", quota.nominal),
                ("borrowing_limit", quota.borrowing_limit),
                ("lending_limit", quota.lending_limit),
                ("resource_usage", used[quota.flavor, quota.resource].admitted.total),
                ("resource_reservation", used[quota.flavor, quota.resource].total),
            ):
                if amount is not None:
                    value = _in_units(quota.resource, amount)
                    self._set("kueue_", f"cluster_queue_{metric}", value, **labels)

    def _shares(self, queues: Sequence[ClusterQueue]) -> None:
        for queue in queues:
            share = self._engine.queue_status(queue.name).share
            labels = {"cluster_queue": queue.name, "cohort": queue.cohort or ""}
            value = math.nan if share is None else float(1000 * share)
            self._set("kueue_", "cluster_queue_weighted_share", value, **labels)
        for cohort in sorted({queue.cohort for queue in queues if queue.cohort}):
            share = self._engine.cohort_share(cohort)
            value = math.inf if share is None else float(1000 * share)
            self._set("kueue_", "cohort_weighted_share", value, cohort=cohort)

    def _gangs(self, queue: str, gangs: Sequence[Gang]) -> None:
        engine, records = self._engine, self._transitions.records
        penalty, oldest = 0.0, self._now
        for gang in gangs:
            if admission := engine.admission(gang.key):
                estimate = engine.bandwidth(admission).estimate
                penalty += gang.gpus * estimate.penalty if estimate else 0
            elif not gang.blocked:
                oldest = min(oldest, gang.queued_at)
        for metric, value in (
            ("holds", sum(engine.hold(gang.key) is not None for gang in gangs)),
            ("stalled_gangs", sum(bool(records[g.key].status.unhealthy_nodes) for g in gangs)),
            ("oldest_wait_seconds", self._now - oldest),
            ("bandwidth_penalty_gpus", penalty),
        ):
            self._set("closeknit_", metric, value, cluster_queue=queue)

    def _bookings(self) -> None:
        for each in self._engine.bookings():
            labels = {"booking": each.booking.name, "cluster_queue": each.booking.cluster_queue}
            for phase in BookingPhase:
                self._set(
                    "closeknit_", "booking_status", phase is each.phase, **labels, phase=phase
                )
            if each.promise and each.phase is not BookingPhase.ENDED:
                for metric, state, value in (
                    ("booking_nodes", "promised", each.promise.terms.nodes),
                    ("booking_nodes", "usable", each.usable),
                    ("booking_gpus", "booked", each.gpus),
                    ("booking_gpus", "used", each.used_gpus),
                ):
                    self._set("closeknit_", metric, value, **labels, state=state)

    def _slots(self, maps: Sequence[TopologyMap]) -> None:
        for each in maps:
            for slots in each.slots:
                shape = {
                    "topology": each.topology or "",
                    "level": slots.level or "",
                    "gpus": str(slots.gpus),
                }
                self._set("closeknit_", "free_slots", slots.count, **shape)
                self._set("closeknit_", "stranded_gpus", slots.stranded, **shape)

    def _nodes(self, maps: Sequence[TopologyMap]) -> None:
        """Count nodes and GPUs by state. A node that is in two topologies counts once."""
        nodes = {node.name: node for each in maps for node in each.root.all_nodes()}.values()
        states = Counter(node.state for node in nodes)
        for state in NodeState:
            self._set("closeknit_", "nodes", states[state], state=state)
        gpus = dict.fromkeys(("used", "free", "held", "spare", "unavailable"), 0)
        for node in nodes:
            used = min(node.gpus, sum(occupant.gpus for occupant in node.tenants))
            held = node.held_for or (node.booking and node.state is NodeState.READY)
            kept = "held" if held else "spare" if node.spare else "unavailable"
            gpus["used"] += used
            gpus["free"] += node.free
            gpus[kept] += max(0, node.gpus - used - node.free)
        for use, count in gpus.items():
            self._set("closeknit_", "gpus", count, state=use)


def _in_units(resource: str, amount: int) -> float:
    return amount / 1000 if resource == CPU else amount
