"""Reads and writes a Workload's status: its admission, its hold and its explanation."""

from collections.abc import Callable, Sequence
from itertools import zip_longest

from msgspec.structs import asdict, astuple, replace

from closeknit.apis import workload as wire
from closeknit.apis.codec import naming
from closeknit.apis.meta import Condition
from closeknit.apis.scalars import thousandths, to_resources, to_seconds, to_time
from closeknit.apis.topology_assignment import Domain, compress, expand
from closeknit.convert.state.check_states import is_reserved
from closeknit.convert.state.engine_sync import EngineSync
from closeknit.engine import Engine
from closeknit.model import (
    HOSTNAME,
    NO_RESOURCES,
    PODS,
    Admission,
    Explanation,
    FrozenMap,
    Gang,
    Hold,
    PodSet,
    PodSetPlacement,
    PodSetQuota,
    Resources,
    format_amount,
)
from closeknit.model.admission_checks import AwaitingChecks
from closeknit.model.gangs import Placed
from closeknit.model.quota_rules import QuotaRules

Locate = Callable[[wire.PodSetAssignment, Resources, int, list[dict[str, str]]], Sequence[str]]
"""Finds the nodes of ranks whose Workload names none, as Kueue's may not.

It is given the pod set's assignment, one pod's requests, the count, and each rank's domain as node
labels (none, on a flavor with no topology).
"""


def write_admission(
    admission: Admission, engine: Engine
) -> tuple[wire.Admission, tuple[wire.RankNodes, ...]]:
    """`status.admission`, and `status.closeknit.podSets` for the nodes that it cannot name."""
    # Kueue's topologyAssignment cannot leave a rank out.
    written, exact, whole = [], [], admission.is_whole
    for each, place in zip_longest(admission.quota.pod_sets, admission.placement):
        levels, domains = _domains(place, engine) if place and whole else ((), [])
        used = each.flavors or each.charged
        usage = {name: each.count * each.charged.get(name, name == PODS) for name in used}
        flavors = filter(None, map(engine.flavor, each.flavors.values()))
        delayed = admission.reserved and any(flavor.topology for flavor in flavors)
        written.append(
            wire.PodSetAssignment(
                name=each.pod_set,
                flavors=dict(each.flavors),
                resource_usage={name: format_amount(name, total) for name, total in usage.items()},
                count=each.count,
                topology_assignment=compress(levels, domains) if domains else None,
                delayed_topology_request="Pending" if delayed else None,
            )
        )
        by_name = place and levels == (HOSTNAME,) and domains == [(n,) for n in place.nodes]
        if place and (place.levels or not by_name):
            exact.append(wire.RankNodes(each.pod_set, place.nodes, place.levels, each.quota_only))
    return wire.Admission(admission.quota.cluster_queue, tuple(written)), tuple(exact)


def write_requests(admission: Admission) -> tuple[wire.PodRequests, ...]:
    """`status.closeknit.requests`, so that a later change of the policy cannot skew a restart."""
    return tuple(
        wire.PodRequests(each.pod_set, {n: format_amount(n, v) for n, v in each.requests.items()})
        for each in admission.quota.pod_sets
        if each.counted is not None
    )


def read_admission(
    workload: wire.Workload, gang: Gang, sync: EngineSync, now: float, locate: Locate
) -> Admission | None:
    """What `status.admission` says, whether or not it still holds. Raises ObjectError.

    Put the nodes and flavors first.
    """
    written = workload.status.admission
    if written is None:
        return None
    reserved = is_reserved(workload.status)
    with naming(workload):
        assignments = tuple(
            _read_assignment(each, workload, gang, sync, (lambda *_: ()) if reserved else locate)
            for each in written.pod_set_assignments
        )
    at = admitted_at(workload)
    admission = Admission.of(written.cluster_queue, assignments, now if at is None else at)
    return Admission(admission.quota, reserved=True) if reserved else admission


def admitted_at(workload: wire.Workload) -> float | None:
    """When it was admitted, or until then, when its quota was reserved."""
    found = map(workload.condition, ("Admitted", "QuotaReserved"))
    times = (each.last_transition_time for each in found if each and each.status == "True")
    return to_seconds(next(filter(None, times), None))


def as_intended(workload: wire.Workload) -> wire.Workload:
    """The Workload as it will be once the preemption that it records has been carried out."""
    status, intent = workload.status, workload.status.closeknit.intent
    if intent is None:
        return workload
    outdated = ("QuotaReserved", "Admitted", "Evicted")
    kept = (each for each in status.conditions if each.type not in outdated)
    reserved = Condition("QuotaReserved", "True", "QuotaReserved", "", intent.at)
    reason = AwaitingChecks.reason if intent.reserved else "Admitted"
    admitted = Condition("Admitted", str(not intent.reserved), reason, "", intent.at)
    status = replace(status, admission=intent.admission, conditions=(*kept, reserved, admitted))
    return replace(workload, status=status)


def names_its_nodes(workload: wire.Workload) -> bool:
    """Whether its admission, if it has one, says which node each rank is on."""
    status = workload.status
    exact = {each.name for each in status.closeknit.pod_sets}
    written = status.admission.pod_set_assignments if status.admission else ()
    return all(each.name in exact or _by_hostname(each) for each in written)


def write_hold(hold: Hold) -> wire.Hold:
    start = hold.expected_start
    return wire.Hold(hold.nodes, hold.domains, None if start is None else to_time(start))


def read_hold(workload: wire.Workload) -> Hold | None:
    hold = workload.status.closeknit.hold
    if hold is None:
        return None
    return Hold(workload.metadata.key, hold.nodes, hold.domains, to_seconds(hold.expected_start))


def write_explanation(explanation: Explanation) -> wire.Explanation:
    start, guess = explanation.start.by, explanation.start.estimate
    return wire.Explanation(
        reason=explanation.refusal.reason,
        message=explanation.message,
        never_fits=explanation.refusal.never,
        blockers=tuple(wire.Blocker(**asdict(each)) for each in explanation.blockers),
        remedies=tuple(wire.Remedy(**asdict(each)) for each in explanation.remedies),
        position=explanation.position,
        expected_start=None if start is None else to_time(start),
        estimated_start=wire.StartEstimate(*map(to_time, astuple(guess))) if guess else None,
        cut_short=explanation.cut_short or explanation.start.cut_short,
    )


def _by_hostname(written: wire.PodSetAssignment) -> bool:
    topology = written.topology_assignment
    return topology is not None and topology.levels[-1:] == (HOSTNAME,)


def _domains(place: PodSetPlacement, engine: Engine) -> tuple[tuple[str, ...], list[Domain]]:
    """The levels that Kueue would write, and each rank's values for them."""
    topology = engine.topology(place.topology) if place.topology else None
    if not place.topology and not place.levels:
        return (), []
    levels = topology.levels if topology and topology.levels[-1] != HOSTNAME else (HOSTNAME,)
    domains: dict[str, Domain] = {}
    for name in set(place.nodes):
        node = engine.node(name)
        labels = {HOSTNAME: name, **(node.labels if node else {})}
        domains[name] = tuple(labels.get(level, "") for level in levels)
    return levels, [domains[name] for name in place.nodes]


def _read_assignment(
    written: wire.PodSetAssignment,
    workload: wire.Workload,
    gang: Gang,
    sync: EngineSync,
    locate: Locate,
) -> Placed:
    name, status = written.name, workload.status
    full = next(
        (each.count for each in workload.spec.pod_sets if each.name == name), written.count or 0
    )
    granted = full if written.count is None else written.count
    done = next((each.count for each in status.reclaimable_pods if each.name == name), 0)
    count = max(0, min(granted, full - done)) if done else granted
    requests, counted = _amounts(written, status, gang, granted, sync.engine.policy.quota_rules)
    topology = written.topology_assignment
    exact = next((each for each in status.closeknit.pod_sets if each.name == name), None)
    quota = PodSetQuota(name, count, requests, FrozenMap(written.flavors), counted)
    alone = exact.quota_only if exact else sync.is_quota_only(written.flavors.values())
    if alone and not topology:
        return replace(quota, quota_only=True), PodSetPlacement(())
    nodes: Sequence[str] | None = exact.nodes if exact else None
    if nodes is None and topology and _by_hostname(written):
        nodes = [sync.node_named(domain[-1]) for domain in expand(topology)]
    if nodes is None:
        ranks = (
            [dict(zip(topology.levels, d, strict=True)) for d in expand(topology)]
            if topology
            else []
        )
        nodes = locate(written, requests, count, ranks)
    levels, fabric = exact.levels if exact else (), sync.topology_of(written.flavors.values())
    return quota, PodSetPlacement(tuple(nodes), fabric, levels)


def _amounts(
    written: wire.PodSetAssignment,
    status: wire.WorkloadStatus,
    gang: Gang,
    count: int,
    rules: QuotaRules,
) -> tuple[Resources, Resources | None]:
    """One pod's requests, and what quota counts for it where that differs.

    What was charged at admission outranks defaults and rules that have changed since.
    """
    name = written.name
    asked = next(
        (each for each in gang.pod_sets if each.name == name), PodSet(name, 0, NO_RESOURCES)
    )
    field = "status.admission.podSetAssignments[].resourceUsage"
    usage = to_resources(thousandths(written.resource_usage, field)) if count else NO_RESOURCES
    charged = FrozenMap({key: -(-total // count) for key, total in usage.items() if key != PODS})
    if noted := next((each for each in status.closeknit.requests if each.name == name), None):
        return to_resources(thousandths(noted.requests, "status.closeknit.requests")), charged
    counted = rules.counted(asked.requests, asked.devices)
    if counted is not None and not (charged and charged.items() <= asked.requests.items()):
        # Kueue admitted it under these rules, so its usage does not say what a node holds.
        return asked.requests, charged or counted
    return FrozenMap({**asked.requests, **charged}), None
