"""What the engine reports about queues and configuration, and its audit of itself."""

from collections.abc import Iterator

import numpy as np

from closeknit.engine.cache.bandwidth import rate_warnings
from closeknit.engine.cache.state import State
from closeknit.engine.nodes.ledger import Vector, accumulate
from closeknit.engine.nodes.topology_tree import missing_levels
from closeknit.engine.reservations.maintenance import Windows
from closeknit.model import (
    ClusterQueue,
    Cohort,
    Defragmentation,
    QueueStatus,
    StopPolicy,
    Usage,
    Verdict,
)
from closeknit.model.text import clock, listing, nodes_are
from closeknit.model.values import Amounts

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
    pending = sum(
        (gang.namespace, gang.queue) in feeders and key not in state.running
        for key, gang in state.gangs.items()
    )
    admitted = sum(running.queue == name for running in state.running.values())
    usage = tuple(
        Usage(
            *item,
            account.used[item],
            max(0, account.used[item] - quota.nominal) if account.parent else 0,
        )
        for item, quota in account.quotas.items()
    )
    infinite, share = account.share()
    reason, message = config.fault(queue) or _READY
    return QueueStatus(reason, message, pending, admitted, usage, None if infinite else share)


def local_queue_status(state: State, namespace: str, name: str) -> QueueStatus:
    config = state.config
    local = config.local_queues.get((namespace, name))
    if local is None:
        return QueueStatus("NotFound", f"LocalQueue {name} does not exist.", 0, 0, ())
    keys = [
        k for k, gang in state.gangs.items() if (gang.namespace, gang.queue) == (namespace, name)
    ]
    admitted = [state.running[key] for key in keys if key in state.running]
    queue = config.queues.get(local.cluster_queue)
    used: Amounts = dict.fromkeys(config.accounts.queues[queue.name].quotas, 0) if queue else {}
    for running in admitted:
        for item, amount in running.usage.items():
            used[item] = used.get(item, 0) + amount
    reason, message = _READY
    if local.stop is not StopPolicy.NONE:
        reason, message = "Stopped", f"Its stopPolicy is {local.stop}."
    elif queue is None:
        reason = "ClusterQueueDoesNotExist"
        message = f"ClusterQueue {local.cluster_queue} does not exist."
    elif fault := config.fault(queue):
        reason, message = "ClusterQueueIsInactive", fault[1]
    usage = tuple(Usage(*item, amount, 0) for item, amount in used.items())
    return QueueStatus(reason, message, len(keys) - len(admitted), len(admitted), usage)


def warnings(state: State, windows: Windows) -> list[str]:
    config = state.config
    found = list(_unlabelled(state))
    for name, queue in sorted(config.queues.items()):
        if (fault := config.fault(queue)) and fault[0] != "Stopped":
            found.append(fault[1])
        if queue.preemption_config and queue.preemption_config not in config.preemption_configs:
            found.append(
                f"PreemptionConfig {queue.preemption_config}, which ClusterQueue {name} names, "
                "does not exist."
            )
    for (namespace, name), local in sorted(config.local_queues.items()):
        if local.cluster_queue not in config.queues:
            found.append(
                f"ClusterQueue {local.cluster_queue}, which LocalQueue {namespace}/{name} names, "
                "does not exist."
            )
    for verdict in (Verdict.FAULTY, Verdict.SUSPECT):
        alike: dict[str, list[str]] = {}
        for name, health in sorted(state.node_health.verdicts.items()):
            if health.verdict is verdict:
                alike.setdefault("; ".join(health.evidence), []).append(name)
        found += (f"{nodes_are(names)} {verdict}: {why}." for why, names in alike.items())
    return [*found, *_idle_rules(state), *rate_warnings(config), *_maintenance(state, windows)]


def _unlabelled(state: State) -> Iterator[str]:
    config = state.config
    for name, topology in sorted(config.topologies.items()):
        wanted = [f.node_labels.items() for f in config.flavors.values() if f.topology == name]
        lacking: dict[tuple[str, ...], list[str]] = {}
        for node in filter(None, state.ledger.nodes):
            missing = missing_levels(node, topology.levels)
            if missing and any(labels <= node.labels.items() for labels in wanted):
                lacking.setdefault(missing, []).append(node.name)
        for missing, names in sorted(lacking.items()):
            yield (
                f"Left out of Topology {name}, for lack of the label {listing(missing, 16)}: "
                f"{listing(sorted(names), _MAX_NAMES)}."
            )


def _idle_rules(state: State) -> Iterator[str]:
    config = state.config
    known = {level for topology in config.topologies.values() for level in topology.levels}
    if (spares := config.policy.spares) and spares.level not in known:
        yield f"SchedulerPolicy spec.spares names the level {spares.level}, which no Topology has."
    queues = config.queues.values()
    accounts: list[ClusterQueue | Cohort] = [*queues, *config.cohorts.values()]
    weighted = sorted(each.name for each in accounts if each.weight != 1)
    if weighted and not config.policy.fair_sharing:
        yield (
            f"The fairSharing.weight of {listing(weighted)} has no effect without "
            "spec.fairSharing.enabled in the SchedulerPolicy."
        )
    tuned = config.policy.defragmentation != Defragmentation()
    if tuned and queues and not any(map(config.defragments, queues)):
        yield "SchedulerPolicy spec.defragmentation has no effect without enabled: true."
    for index, rule in enumerate(config.policy.size_rules):
        where = f"SchedulerPolicy spec.sizeRules[{index}]"
        for level in (rule.required, rule.never_cross, rule.slices.level if rule.slices else None):
            if level and level not in known:
                yield f"{where} names the level {level}, which no Topology has."
        if rule.cluster_queue and rule.cluster_queue not in config.queues:
            yield f"{where} names ClusterQueue {rule.cluster_queue}, which does not exist."


def _maintenance(state: State, windows: Windows) -> Iterator[str]:
    for window in state.config.policy.maintenance:
        what = f"Maintenance window {window.name} ({clock(window.start)})"
        if not windows.columns(window):
            yield f"{what} selects no node."
        in_the_way = windows.in_the_way(window)
        for evicted, fate in ((True, "evicts"), (False, "does not evict")):
            names = [
                r.gang.ref for r in in_the_way if (window.evict or r.gang.evictable) == evicted
            ]
            if names:
                yield f"{what} {fate} these jobs if they still run: {listing(names, _MAX_NAMES)}."


def audit(state: State) -> None:
    """Rebuild the ledger and the quota from the gangs and pods, and raise where they differ."""
    ledger = state.ledger
    charged: dict[int, Vector] = {}
    for running in state.running.values():
        for column, vector in running.load.items():
            accumulate(charged.setdefault(column, {}), vector)
    for name in state.pods_on:
        for vector in state.loose(name)[:2]:
            accumulate(charged.setdefault(ledger.columns[name], {}), vector)
    free = ledger.allocatable.copy()
    for column, vector in charged.items():
        for row, amount in vector.items():
            free[row, column] -= amount
    if not np.array_equal(free, ledger.free):
        raise AssertionError("the ledger has drifted from the admissions and pods")
    fresh = state.fresh_accounts(state.config.queues.values())
    for name, account in state.config.accounts.queues.items():
        for live, rebuilt in zip(account.path, fresh.queues[name].path, strict=True):
            if any(live.used[item] != rebuilt.used[item] for item in [*live.used, *rebuilt.used]):
                raise AssertionError(f"the quota of {live.name} has drifted from the admissions")
