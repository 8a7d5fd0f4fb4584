"""What the engine reports about queues and configuration, and its audit of itself."""

from collections import Counter, defaultdict
from collections.abc import Iterator

import numpy as np

from closeknit.engine.cache.state import State
from closeknit.engine.nodes.occupancy import AdmittedGang
from closeknit.engine.nodes.topology_tree import missing_levels
from closeknit.engine.quota.usage_history import gpus_held
from closeknit.engine.reservations.maintenance import Window
from closeknit.model import (
    HOSTNAME,
    ClusterQueue,
    Cohort,
    Defragmentation,
    Health,
    QueueStatus,
    StopPolicy,
    Usage,
)
from closeknit.model.cautions import Caution, Concern
from closeknit.model.text import clock, dangling, listing, nodes_are

_CONCERNS = {
    "Invalid": Concern.QUEUE_ADMITS_NOTHING,
    "AdmissionCheckInactive": Concern.QUEUE_ADMITS_NOTHING,
    "CohortCycle": Concern.COHORT_CYCLE,
    "CohortTooDeep": Concern.COHORTS_TOO_DEEP,
    "FlavorNotFound": Concern.MISSING_OBJECT,
    "TopologyNotFound": Concern.MISSING_OBJECT,
    "AdmissionCheckNotFound": Concern.MISSING_OBJECT,
}
"""What each reason for an inactive ClusterQueue is about."""
_READY = "Ready", "It can admit new workloads."
_MAX_NAMES = 200


def queue_status(state: State, name: str) -> QueueStatus:
    config = state.config
    queue = config.queues.get(name)
    if queue is None:
        return QueueStatus(
            "ClusterQueueDoesNotExist", f"ClusterQueue {name} does not exist.", 0, 0, ()
        )
    account = config.accounts.queues[name]
    feeders = {key for key, local in config.local_queues.items() if local.cluster_queue == name}
    pending = sum(key not in state.admitted for each in feeders for key in state.keys_in(*each))
    held = [each for each in state.reserved.values() if each.queue == name]
    admitted = len(state.admitted_in.get(name, ())) - len(held)
    used, reserved = account.used, _total(held)
    borrowed = {i: used[i] - q.nominal for i, q in account.quotas.items() if account.parent}
    usage = tuple(
        Usage(*item, used[item], max(0, borrowed.get(item, 0)), reserved[item])
        for item in account.quotas
    )
    infinite, share = account.share()
    reason, message = config.fault(queue) or _READY
    weighted = None if infinite else share
    return QueueStatus(
        *(reason, message, pending, admitted, usage, weighted),
        reserved=len(held),
        history=state.history.records.get(name),
    )


def _total(gangs: list[AdmittedGang]) -> Counter[tuple[str, str]]:
    return sum((Counter(each.usage) for each in gangs), Counter())


def local_queue_status(state: State, namespace: str, name: str) -> QueueStatus:
    config = state.config
    local = config.local_queues.get((namespace, name))
    if local is None:
        return QueueStatus("NotFound", f"LocalQueue {name} does not exist.", 0, 0, ())
    keys = state.keys_in(namespace, name)
    started = [state.admitted[key] for key in keys if key in state.admitted]
    queue = config.queues.get(local.cluster_queue)
    used = Counter(dict.fromkeys(config.accounts.queues[queue.name].quotas if queue else (), 0))
    for admitted in started:
        used.update(admitted.usage)
    reason, message = _READY
    if local.stop is not StopPolicy.NONE:
        reason, message = "Stopped", f"Its stopPolicy is {local.stop}."
    elif queue is None:
        reason = "ClusterQueueDoesNotExist"
        message = f"ClusterQueue {local.cluster_queue} does not exist."
    elif fault := config.fault(queue):
        reason, message = "ClusterQueueIsInactive", fault[1]
    held = [each for each in started if each.admission.reserved]
    pending, running, reserved = len(keys) - len(started), len(started) - len(held), _total(held)
    usage = tuple(Usage(*item, amount, 0, reserved[item]) for item, amount in used.items())
    return QueueStatus(
        *(reason, message, pending, running, usage),
        reserved=len(held),
        past_usage=state.past_usage.by_queue.get((namespace, name)),
        weighted_usage=state.past_usage.weighted(namespace, name),
    )


def cautions(state: State, windows: list[Window]) -> list[Caution]:
    config = state.config
    found = list(_unlabelled(state))
    for name, queue in sorted(config.queues.items()):
        if (fault := config.fault(queue)) and fault[0] != "Stopped":
            found.append(Caution(fault[1], _CONCERNS[fault[0]]))
        if (wanted := queue.preemption_config) and wanted not in config.preemption_configs:
            found.append(_dangling(f"PreemptionConfig {wanted}", f"ClusterQueue {name}"))
    for (namespace, name), local in sorted(config.local_queues.items()):
        if (wanted := local.cluster_queue) not in config.queues:
            found.append(_dangling(f"ClusterQueue {wanted}", f"LocalQueue {namespace}/{name}"))
    alike: dict[Health, list[str]] = defaultdict(list)
    for name, health in sorted(state.node_health.verdicts.items()):
        alike[health].append(name)
    for health in sorted(alike, key=lambda health: health.verdict):
        text = f"{nodes_are(alike[health])} {health.verdict}: {'; '.join(health.evidence)}."
        found.append(Caution(text, Concern.NODE_LEFT_OUT))
    return [*found, *_idle_rules(state), *_maintenance(windows)]


def _dangling(missing: str, referrer: str) -> Caution:
    return Caution(dangling(missing, referrer), Concern.MISSING_OBJECT)


def _unlabelled(state: State) -> Iterator[Caution]:
    config = state.config
    for name, topology in sorted(config.topologies.items()):
        wanted = [f.node_labels.items() for f in config.flavors.values() if f.topology == name]
        lacking: dict[tuple[str, ...], list[str]] = {}
        for node in filter(None, state.ledger.nodes):
            missing = missing_levels(node, topology.levels)
            if missing and any(labels <= node.labels.items() for labels in wanted):
                lacking.setdefault(missing, []).append(node.name)
        for missing, names in sorted(lacking.items()):
            yield Caution(
                f"{nodes_are(sorted(names), _MAX_NAMES)} left out of Topology {name}, "
                f"for lack of the label {listing(missing, 16)}.",
                Concern.NODE_LEFT_OUT,
            )


def _idle_rules(state: State) -> Iterator[Caution]:
    config = state.config
    known = {level for topology in config.topologies.values() for level in topology.levels}
    if spares := config.policy.spares:
        yield from _unknown_levels("SchedulerPolicy spec.spares", known, spares.level)
    queues = config.queues.values()
    accounts: list[ClusterQueue | Cohort] = [*queues, *config.cohorts.values()]
    weighted = sorted(each.name for each in accounts if each.weight != 1)
    if weighted and not config.policy.fair_sharing:
        yield Caution(
            f"The fairSharing.weight of {listing(weighted)} has no effect without "
            "spec.fairSharing.enabled in the SchedulerPolicy."
        )
    by_usage = sorted(each.name for each in queues if each.by_usage)
    if by_usage and not config.policy.admission_fair_sharing:
        yield Caution(
            f"The admissionScope of {listing(by_usage)} has no effect without "
            "spec.admissionFairSharing in the SchedulerPolicy."
        )
    locals_ = (q for q in config.local_queues.values() if q.cluster_queue not in by_usage)
    if weighted := sorted(f"{each.namespace}/{each.name}" for each in locals_ if each.weight != 1):
        yield Caution(
            f"The fairSharing.weight of LocalQueue {listing(weighted)} has no effect without "
            "UsageBasedAdmissionFairSharing in its ClusterQueue's spec.admissionScope."
        )
    tuned = config.policy.defragmentation != Defragmentation()
    if tuned and queues and not any(map(config.defragments, queues)):
        yield Caution("SchedulerPolicy spec.defragmentation has no effect without enabled: true.")
    for index, rule in enumerate(config.policy.size_rules):
        where = f"SchedulerPolicy spec.sizeRules[{index}]"
        sliced = rule.slices.level if rule.slices else None
        yield from _unknown_levels(where, known, rule.required, rule.never_cross, sliced)
        if rule.cluster_queue and rule.cluster_queue not in config.queues:
            yield _names_missing(where, f"ClusterQueue {rule.cluster_queue}")
    for index, limit in enumerate(config.policy.users.limits):
        if limit.cluster_queue and limit.cluster_queue not in config.queues:
            where = f"SchedulerPolicy spec.users.limits[{index}]"
            yield _names_missing(where, f"ClusterQueue {limit.cluster_queue}")
    for index, rates in enumerate(config.policy.link_rates):
        where = f"SchedulerPolicy spec.linkRates[{index}]"
        uplinks = (level for level, _ in rates.uplinks)
        yield from _unknown_levels(where, known | {HOSTNAME}, rates.nvlink_level, *uplinks)
        if rates.flavor and rates.flavor not in config.flavors:
            yield _names_missing(where, f"ResourceFlavor {rates.flavor}")


def _names_missing(where: str, missing: str) -> Caution:
    return Caution(f"{where} names {missing}, which does not exist.", Concern.MISSING_OBJECT)


def _unknown_levels(where: str, known: set[str], *levels: str | None) -> Iterator[Caution]:
    for level in levels:
        if level and level not in known:
            text = f"{where} names the level {level}, which no Topology has."
            yield Caution(text, Concern.MISSING_OBJECT)


def _maintenance(windows: list[Window]) -> Iterator[Caution]:
    for window in windows:
        what = f"Maintenance window {window.name} ({clock(window.spec.start)})"
        if not window.columns:
            yield Caution(f"{what} selects no node.", Concern.WINDOW_SELECTS_NO_NODE)
        for evicted, fate in ((True, "evicts"), (False, "does not evict")):
            if names := [each.gang.ref for each in window.overrunning(evicted=evicted)]:
                text = f"{what} {fate} these jobs if they still run: {listing(names, _MAX_NAMES)}."
                yield Caution(text, Concern.JOBS_IN_WINDOW)


def audit(state: State) -> None:
    """Rebuild the ledger and the quota from the gangs and pods, and raise where they differ."""
    ledger = state.ledger
    loads = [item for admitted in state.admitted.values() for item in admitted.load.items()]
    loads += (
        (ledger.columns[name], v) for name in state.pods_on for v in state.uncovered(name)[:2]
    )
    free = ledger.allocatable.copy()
    for column, vector in loads:
        for row, amount in vector.items():
            free[row, column] -= amount
    if not np.array_equal(free, ledger.free):
        raise AssertionError("the ledger has drifted from the admissions and pods")
    held: Counter[tuple[str, str]] = Counter()
    for admitted in state.admitted.values():
        held[admitted.queue, admitted.gang.user] += gpus_held(admitted)
    if any(state.history.held(*whose) != gpus for whose, gpus in held.items()):
        raise AssertionError("what users hold has drifted from the admissions")
    fresh = state.fresh_accounts()
    for name, account in state.config.accounts.queues.items():
        for live, rebuilt in zip(account.path, fresh.queues[name].path, strict=True):
            if any(live.used[item] != rebuilt.used[item] for item in [*live.used, *rebuilt.used]):
                raise AssertionError(f"the quota of {live.name} has drifted from the admissions")
