"""The engine's cache of the cluster: which gangs and pods are where, and what they use.

An admitted gang is charged for its whole admission, which covers its running pods on those nodes.
Every other bound pod is charged on its own until it has gone.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Iterable
from math import inf

import numpy as np
from numpy.typing import NDArray

from closeknit.engine.cache.booked import BookedNodes
from closeknit.engine.cache.preemption_cooldown import PreemptionCooldowns
from closeknit.engine.cache.unplaced import without_quota_only
from closeknit.engine.nodes.health import NodeHealthTracker
from closeknit.engine.nodes.ledger import Ints, Ledger, Vector, accumulate
from closeknit.engine.nodes.node_fit import FitCache
from closeknit.engine.nodes.numa import Numa
from closeknit.engine.nodes.occupancy import AdmittedGang
from closeknit.engine.nodes.pod_index import PodIndex
from closeknit.engine.quota.accounts import Accounts
from closeknit.engine.quota.config import Config, Setting
from closeknit.engine.quota.flavor_assigner import FlavorAssignment, options_for
from closeknit.engine.quota.past_usage import PastUsage
from closeknit.engine.quota.size_rules import rule_for, ruled
from closeknit.engine.quota.usage_history import UsageHistory
from closeknit.model import (
    Admission,
    BoundPod,
    ClusterQueue,
    Cohort,
    DisruptionBudget,
    Gang,
    LocalQueue,
    Misconfigured,
    Node,
    PodState,
    Policy,
    Refusal,
    count_gpus,
)
from closeknit.model.bookings import Booking
from closeknit.model.pod_constraints import Alignment
from closeknit.model.sizes import smallest

_MAX_OPTION_LISTS = 10_000
_MANY_CHARGES = 8


class State:
    """Everything that the engine knows, with counters that tell derived caches when to refresh."""

    def __init__(self) -> None:
        self.config = Config()
        self.past_usage = PastUsage(self.config)
        self.history = UsageHistory(self.config)
        self.ledger = Ledger()
        self.fit_cache = FitCache(self.ledger, Numa(self))
        self.node_health = NodeHealthTracker(self.ledger)
        self.gangs: dict[str, Gang] = {}
        self.admitted: dict[str, AdmittedGang] = {}
        self.admitted_in: dict[str, dict[str, AdmittedGang]] = defaultdict(dict)
        """The same, by ClusterQueue."""
        self.reserved: dict[str, AdmittedGang] = {}
        """Those of `admitted` that have only quota so far."""
        self.elastic: dict[str, AdmittedGang] = {}
        """Those of `admitted` that may grow and shrink."""
        self.gangs_on: dict[int, dict[str, AdmittedGang]] = defaultdict(dict)
        """The gangs promised each column."""
        self.priorities: Counter[int] = Counter()
        """How many admitted gangs have each priority."""
        self.evictable_count = 0
        """How many admitted gangs agreed to be evicted from held nodes."""
        self.timed_count = 0
        """How many admitted gangs have a time limit that is running."""
        self.blocking: set[str] = set()
        """The admitted gangs that keep every other from being admitted."""
        self.pods_on: dict[str, dict[str, BoundPod]] = {}
        self.evictions: list[tuple[float, float]] = []
        """The time and lost GPU-seconds of recent defragmentation evictions."""
        self.former: dict[str, list[int]] = {}
        """The columns that each requeued gang last ran on."""
        self.cooldowns = PreemptionCooldowns()
        self.now = 0.0
        """The time that `examine` was last given."""
        self.booked = BookedNodes()
        self.turnover = 0
        """How many times an admission has been made, changed or ended."""
        self.version = 0
        """Rises with every change."""
        self.requeue_generation = 0
        """Rises with every change that could help a waiting gang."""
        self.cluster_generation = 0
        """Rises when nodes, settings, unmanaged pods or the terms of an admitted gang change."""
        self._pods: dict[str, BoundPod] = {}
        self.pod_index = PodIndex(self, self._pods, self.config.namespace_labels)
        self._pods_of: dict[str, set[str]] = {}
        self._unsettled: set[str] = set()
        self._departed: set[str] = set()
        self._accounts_stale = False
        self._outlook = np.zeros(0), np.zeros(0, np.int64)
        self._outdated: set[int] = set()
        """The columns whose gangs have changed since `outlook` last looked."""
        self._by_local_queue: tuple[int, dict[tuple[str, str], list[str]]] = -1, {}
        self.flavor_cache: dict[Hashable, list[FlavorAssignment] | Refusal] = {}

    def flavor_options(self, gang: Gang) -> list[FlavorAssignment]:
        """The same as `assign_flavors`, but empty where that refuses the gang."""
        found = self.assign_flavors(gang)
        return [] if isinstance(found, Refusal) else found

    def assign_flavors(self, gang: Gang) -> list[FlavorAssignment] | Refusal:
        """The flavors that a gang could take, at its smallest and with the size rules applied."""
        queue = self.config.route(gang.namespace, gang.queue)
        if isinstance(queue, Refusal):
            return queue
        if not (gang.queue or gang.quota_free):
            return Misconfigured("It names no LocalQueue.")
        key = queue.name, gang.pod_sets
        options = self.flavor_cache.get(key)
        if options is None:
            gang = smallest(gang)
            options = options_for(self.config, queue, gang.pod_sets)
            rule = rule_for(self.config.policy, queue.name, gang)
            if rule and isinstance(options, list):
                options = [ruled(flavors, rule, gang) for flavors in options]
            if isinstance(options, list):
                options = [without_quota_only(self.config, flavors) for flavors in options]
                options = self.booked.with_booked(queue.name, options)
            if len(self.flavor_cache) > _MAX_OPTION_LISTS:
                self.flavor_cache.clear()
            self.flavor_cache[key] = options
        return options

    def keys_in(self, namespace: str, local_queue: str) -> list[str]:
        """The keys of a LocalQueue's gangs. One pass over the gangs serves every queue."""
        if self._by_local_queue[0] != self.version:
            found = defaultdict(list)
            for key, gang in self.gangs.items():
                found[gang.namespace, gang.queue].append(key)
            self._by_local_queue = self.version, found
        return self._by_local_queue[1].get((namespace, local_queue), [])

    def changed(self, *, may_unblock: bool) -> None:
        self.version += 1
        self.requeue_generation += may_unblock

    def cluster_changed(self, *, may_unblock: bool) -> None:
        self.cluster_generation += 1
        self.changed(may_unblock=may_unblock)

    def occupants(self, columns: Iterable[int]) -> dict[str, AdmittedGang]:
        """The admitted gangs that have pods on any of these nodes, by key."""
        return {k: g for column in columns for k, g in self.gangs_on.get(column, {}).items()}

    def set(self, setting: Setting, *, present: bool) -> bool:
        if not self.config.set(setting, present=present):
            return False
        self._accounts_stale |= isinstance(setting, ClusterQueue | Cohort | Policy)
        if isinstance(setting, ClusterQueue) and not present:
            self.history.forget(setting.name)
        self.flavor_cache.clear()
        if isinstance(setting, LocalQueue) and not present:
            self.past_usage.by_queue.pop((setting.namespace, setting.name), None)
        if not isinstance(setting, DisruptionBudget):  # Evictions themselves change those.
            self.cooldowns.note_change()
        self.cluster_changed(may_unblock=True)
        return True

    def set_node(self, name: str, node: Node | None) -> bool:
        if self.ledger.node(name) == node:
            return False
        self.node_health.node_changed(self.ledger.node(name), node)
        self.fit_cache.set_node(name, node)
        self.pod_index.node_changed()
        self.cooldowns.note_change()
        (self._departed.discard if node else self._departed.add)(name)
        self.cluster_changed(may_unblock=node is not None and node.ready and not node.cordoned)
        return True

    def set_zones(self, name: str, report: Alignment | None) -> None:
        if self.fit_cache.numa.set_report(name, report):
            self.changed(may_unblock=True)

    def set_pod(self, key: str, pod: BoundPod | None) -> None:
        old = self._pods.get(key)
        if old == pod:
            return
        self.pod_index.pod_changed(old, pod)
        if old:
            del self._pods[key], self.pods_on[old.node][key]
            self._unsettled.add(old.node)
            if old.gang:
                self._pods_of[old.gang].discard(key)
                if not self._pods_of[old.gang]:
                    del self._pods_of[old.gang]
        if pod:
            self._pods[key] = self.pods_on.setdefault(pod.node, {})[key] = pod
            self._unsettled.add(pod.node)
            if pod.gang:
                self._pods_of.setdefault(pod.gang, set()).add(key)

    def set_gang(self, key: str, gang: Gang | None, admission: Admission | None) -> None:
        old = self.admitted.pop(key, None)
        self.turnover += bool(old or admission)
        self.booked.inside.pop(key, None)
        if old:
            self._record(old, -1)
            self.former[key] = list(old.load)
        if gang is None or admission:
            self.former.pop(key, None)
        if gang is None:
            self.gangs.pop(key, None)
            self.cooldowns.forget(key)
        else:
            self.gangs[key] = gang
            if admission:
                booked = self.booked.of(admission.quota.cluster_queue)
                self.admitted[key] = AdmittedGang(self.ledger, gang, admission, booked)
                self._record(self.admitted[key], 1)
                self.booked.note(self.admitted[key])
        self.pod_index.gang_changed(key, gang, admitted=admission is not None, anew=old is None)
        for pod in self._pods_of.get(key, ()):
            self._unsettled.add(self._pods[pod].node)
        self.changed(may_unblock=old is not None)

    def set_booked(self, by_queue: dict[str, dict[str, Booking]]) -> list[str]:
        """Say which nodes each queue has booked now. Returns the gangs that now use more quota."""
        before, needy = self.booked.by_queue, []
        if by_queue == before:
            return []
        self.booked.by_queue = by_queue
        for key, admitted in self.admitted.items():
            old, new = before.get(admitted.queue, {}), self.booked.of(admitted.queue)
            if old == new:
                continue
            usage = admitted.usage
            self.charge(admitted, -1)
            admitted.count_usage(new)
            self.charge(admitted, 1)
            self.booked.note(admitted)
            # One that waits for admission checks may have been counting on the nodes that are lost.
            counted_on = admitted.admission.reserved and not old.keys() <= new.keys()
            if counted_on or any(n > usage.get(item, 0) for item, n in admitted.usage.items()):
                needy.append(key)
        self.flavor_cache.clear()
        self.cluster_changed(may_unblock=True)
        return needy

    def _record(self, admitted: AdmittedGang, sign: int) -> None:
        self.charge(admitted, sign)
        self.history.charge(admitted, sign)
        gang = admitted.gang
        if sign > 0:
            self.admitted_in[admitted.queue][gang.key] = admitted
        else:
            del self.admitted_in[admitted.queue][gang.key]
        self.evictable_count += sign * gang.evictable
        self.timed_count += sign * (admitted.end < inf)
        self.reserved.pop(gang.key, None)
        if gang.elastic:
            self.elastic.pop(gang.key, None)
            self.elastic.update({gang.key: admitted} if sign > 0 else {})
        self.blocking.discard(gang.key)
        if sign > 0 and admitted.admission.reserved:
            self.reserved[gang.key] = admitted
        elif sign > 0 and gang.blocks_admission:
            self.blocking.add(gang.key)
        self.priorities[gang.priority] += sign
        if not self.priorities[gang.priority]:
            del self.priorities[gang.priority]
        self._outdated.update(admitted.load)
        for column in admitted.load:
            if sign > 0:
                self.gangs_on[column][gang.key] = admitted
            else:
                del self.gangs_on[column][gang.key]

    def outlook(self) -> tuple[NDArray[np.float64], Ints]:
        """For each column, when its last gang's time is up, and how many gangs it has."""
        if len(self._outlook[0]) != (size := len(self.ledger.nodes)):
            self._outlook = np.zeros(size), np.zeros(size, np.int64)
            self._outdated.update(range(size))
        ends, gangs = self._outlook
        for column in self._outdated:
            times = [admitted.end for admitted in self.gangs_on.get(column, {}).values()]
            ends[column], gangs[column] = max(times, default=-inf), len(times)
        self._outdated.clear()
        return ends, gangs

    def charge(self, admitted: AdmittedGang, sign: int) -> None:
        self.ledger.charge(admitted.load, sign)
        if account := self.config.accounts.queues.get(admitted.queue):
            account.charge(admitted.usage, sign)

    def charge_all(self, gangs: Collection[AdmittedGang], sign: int) -> None:
        """The same as `charge` for each gang, with one change to the ledger and to each queue."""
        if len(gangs) < _MANY_CHARGES:
            for admitted in gangs:
                self.charge(admitted, sign)
            return
        self.ledger.charge_packed([admitted.packed_load() for admitted in gangs], sign)
        self.config.accounts.charge(gangs, sign)

    def settle(self) -> None:
        """Bring derived state up to date. Changes are batched, so a cold start is linear."""
        if self._accounts_stale:
            self._accounts_stale = False
            self.config.accounts = self.fresh_accounts()
            self.history.settings_changed()
        while self._unsettled:
            name = self._unsettled.pop()
            changed, may_unblock = self.ledger.set_pods(
                self.ledger.column(name), *self.uncovered(name)
            )
            if changed:
                self.cluster_changed(may_unblock=may_unblock)
            if not self.pods_on.get(name):
                self.pods_on.pop(name, None)
            if self.ledger.node(name) is None:
                self._departed.add(name)
        for name in list(self._departed):
            if name not in self.pods_on and not self.gangs_on.get(self.ledger.columns[name]):
                self.ledger.recycle(name)
                self._departed.remove(name)

    def examine(self, now: float) -> None:
        """Settle, and bring the nodes' verdicts and the past usage up to this time."""
        self.now = now
        self.settle()
        if self.past_usage.sample(self.admitted.values(), now):
            self.changed(may_unblock=any(queue.by_usage for queue in self.config.queues.values()))
        self.update_history()
        if self.pod_index.may_unblock:
            self.pod_index.may_unblock = False
            self.changed(may_unblock=True)
        if self.node_health.examine(self.config.policy.health, now):
            self.cluster_changed(may_unblock=True)

    def update_history(self) -> None:
        """Have the usage history count on from now with the gangs that are admitted now."""
        if self.history.advance(self.now):
            self.changed(may_unblock=True)

    def unhealthy_nodes(self) -> list[str]:
        """Those that are not healthy, or have gone while something is still charged to them."""
        return [*self.node_health.verdicts, *self._departed]

    def fresh_accounts(self, *edited: ClusterQueue) -> Accounts:
        """Quota accounts rebuilt from the admissions, with `edited` in place of the live queues."""
        queues = self.config.queues | {queue.name: queue for queue in edited}
        accounts = Accounts(queues.values(), self.config.cohorts)
        self.history.remind(accounts)
        accounts.charge(self.admitted.values())
        return accounts

    def is_leaving(self, pod: BoundPod) -> bool:
        """An evicted gang's pods are as good as gone even before they are deleted."""
        if pod.state is not PodState.RUNNING:
            return pod.state is PodState.LEAVING
        if pod.gang in self.elastic:
            return self._has_no_rank(pod, self.elastic[pod.gang])
        return pod.gang in self.gangs and pod.gang not in self.admitted

    def _has_no_rank(self, pod: BoundPod, admitted: AdmittedGang) -> bool:
        """Whether its gang has been shrunk to fewer ranks on its node than it has pods there."""
        here = self.pods_on.get(pod.node, {}).values()
        own = [each for each in here if each.gang == pod.gang and each.state is PodState.RUNNING]
        ranks = sum(place.nodes.count(pod.node) for place in admitted.admission.placement)
        if len(own) <= ranks or admitted.admission.unplaced or not admitted.admission.is_whole:
            return False
        return pod in sorted(own, key=lambda each: (count_gpus(each.requests), each.key))[ranks:]

    def uncovered(self, name: str) -> tuple[Vector, Vector, Vector]:
        """What a node's pods take beyond admissions: for good, while leaving, for verification."""
        foreign: Vector = {}
        leaving: Vector = {}
        verification: Vector = {}
        owned: dict[str, Vector] = {}
        for pod in self.pods_on.get(name, {}).values():
            if pod.verification and pod.state is not PodState.STUCK:
                total = verification
            elif self.is_leaving(pod):
                total = leaving
            elif pod.gang in self.admitted and pod.gang and pod.state is PodState.RUNNING:
                total = owned.setdefault(pod.gang, {})
            else:
                total = foreign
            accumulate(total, self.ledger.vector(pod.requests))
        for key, taken in owned.items():
            promised = self.admitted[key].load.get(self.ledger.column(name), {})
            excess = {row: amount - promised.get(row, 0) for row, amount in taken.items()}
            accumulate(foreign, {row: amount for row, amount in excess.items() if amount > 0})
        return foreign, leaving, verification
