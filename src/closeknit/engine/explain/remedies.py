"""Changes with which a waiting gang would start now. Each is tried before it is offered."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace as replace_fields

from msgspec.structs import replace

from closeknit.engine.admission.evaluator import AdmissionEvaluator
from closeknit.engine.nodes.node_fit import selects
from closeknit.engine.placement.best_domain import in_service
from closeknit.engine.preemption.cost import lost_work
from closeknit.engine.preemption.eligibility import HOUR
from closeknit.engine.preemption.preemptor import AdmissionPlan
from closeknit.engine.queueing.attempt import SchedulingAttempt
from closeknit.engine.quota.flavor_assigner import FlavorAssignment
from closeknit.engine.reservations.backfill import drain
from closeknit.model import (
    Behind,
    ClusterQueue,
    Defragmentation,
    Gang,
    Mode,
    PodSet,
    Preempt,
    Quota,
    Refusal,
    Remedy,
    Slice,
    Toleration,
    count_gpus,
    format_amount,
    untolerated,
)
from closeknit.model.text import listing, plural, short_level
from closeknit.model.values import Amounts

_MAX_SIZES_TRIED = 8


class Remedies:
    def __init__(
        self, evaluator: AdmissionEvaluator, attempt: SchedulingAttempt, option: FlavorAssignment
    ) -> None:
        self._evaluator, self._state, self._attempt, self._option = (
            evaluator,
            evaluator.state,
            attempt,
            option,
        )
        self._main = max(attempt.gang.pod_sets, key=lambda pod_set: (pod_set.gpus, pod_set.count))

    def all(self, ahead: Behind | None) -> list[Remedy]:
        """What the job's owner can do comes first, and then what an operator can."""
        if ahead:
            if self._evaluator.plan(self._attempt) is None:
                return []
            text = f"With BestEffortFIFO on ClusterQueue {ahead.queue} it would start now."
            return [Remedy("strategy", text)]
        tries: list[Callable[[], Iterator[Remedy]]] = [
            self._toleration,
            self._smaller_slices,
            self._looser_level,
            self._defragmentation,
            self._preemption,
            self._more_quota,
            self._back_in_service,
            self._no_spares,
            self._higher_priority,
            self._fewer_pods,
            self._stop_jobs,
        ]
        return [remedy for suggest in tries for remedy in suggest()]

    def _plan(self, gang: Gang) -> AdmissionPlan | None:
        attempt = self._evaluator.attempt(gang, self._attempt.now)
        return None if isinstance(attempt, Refusal) else self._evaluator.plan(attempt)

    def _with(self, pod_set: PodSet) -> AdmissionPlan | None:
        gang = self._attempt.gang
        pod_sets = tuple(pod_set if each is self._main else each for each in gang.pod_sets)
        return self._plan(replace(gang, pod_sets=pod_sets))

    def _remedy(self, kind: str, change: str, plan: AdmissionPlan | None) -> Iterator[Remedy]:
        if plan is None:
            return
        text = f"{change} it would start now"
        if not plan.victims:
            yield Remedy(kind, f"{text}.")
            return
        attempt = self._attempt
        lost = sum(
            lost_work(running, attempt.policy.checkpoints, attempt.now) for running in plan.victims
        )
        names = listing(sorted(running.gang.ref for running in plan.victims), 3)
        yield Remedy(kind, f"{text}, by evicting {names}.", round(lost / HOUR, 1))

    def _smaller_slices(self) -> Iterator[Remedy]:
        main, request = self._main, self._main.topology
        if request.group:
            return
        if request.slices:
            level, size, inner = request.slices[0].level, request.slices[0].size, request.slices[1:]
        elif request.mode is Mode.REQUIRED and request.level:
            level, size, inner = request.level, main.count, ()
            request = replace(request, mode=Mode.PREFERRED)
        else:
            return
        step = inner[0].size if inner else 1
        sizes = [n for n in range(size // 2, 1, -1) if main.count % n == 0 and n % step == 0]
        for smaller in sizes[:_MAX_SIZES_TRIED]:
            changed = replace(request, slices=(Slice(level, smaller), *inner))
            if plan := self._with(replace(main, topology=changed)):
                change = f"With slices of {smaller}"
                if not main.topology.slices:
                    change = f"With {short_level(level)} preferred and slices of {smaller}"
                yield from self._remedy("slices", change, plan)
                return

    def _looser_level(self) -> Iterator[Remedy]:
        request, gang = self._main.topology, self._attempt.gang
        if request.mode is not Mode.REQUIRED or not request.level:
            return
        pod_sets = tuple(
            replace(each, topology=replace(each.topology, mode=Mode.PREFERRED))
            if each.topology.mode is Mode.REQUIRED
            else each
            for each in gang.pod_sets
        )
        change = f"With {short_level(request.level)} preferred instead of required"
        yield from self._remedy("preferred", change, self._plan(replace(gang, pod_sets=pod_sets)))

    def _fewer_pods(self) -> Iterator[Remedy]:
        main = self._main
        step = main.topology.slices[0].size if main.topology.slices else 1
        counts = range(main.count - step, 0, -step)

        def starts(count: int) -> bool:
            plan = self._with(replace(main, count=count))
            return plan is not None

        index = bisect_left(counts, True, key=starts)
        if index < len(counts):
            plan = self._with(replace(main, count=counts[index]))
            yield from self._remedy("pods", f"With {plural(counts[index], 'pod')}", plan)

    def _higher_priority(self) -> Iterator[Remedy]:
        gang = self._attempt.gang
        others = {
            *self._state.priorities,
            *(c.gang.priority for c in self._evaluator.holds.claims.values()),
        }
        rivals = sorted(priority for priority in others if priority >= gang.priority)

        def plan(rival: int) -> AdmissionPlan | None:
            return self._plan(replace(gang, priority=rival + 1))

        index = bisect_left(rivals, True, key=lambda rival: plan(rival) is not None)
        if index < len(rivals):
            change = f"With a priority above {rivals[index]}"
            yield from self._remedy("priority", change, plan(rivals[index]))

    def _defragmentation(self) -> Iterator[Remedy]:
        attempt = self._attempt
        rules = replace(attempt.policy.defragmentation, after=0.0)
        change = "With defragmentation.after at 0s"
        if not attempt.defragments:
            change = "With defragmentation enabled in the SchedulerPolicy"
        for relaxed in dict.fromkeys((rules, Defragmentation(rules.enabled))):
            policy = replace(attempt.policy, defragmentation=relaxed)
            if plan := self._evaluator.plan(
                replace_fields(attempt, policy=policy, defragments=True)
            ):
                yield from self._remedy("defragmentation", change, plan)
                return
            change += ", and no minimum runtime or hourly budget,"

    def _preemption(self) -> Iterator[Remedy]:
        attempt, rules = self._attempt, self._attempt.queue.preemption
        changes = {}
        if rules.within_queue is Preempt.NEVER:
            lower = replace(rules, within_queue=Preempt.LOWER_PRIORITY)
            changes["withinClusterQueue: LowerPriority"] = lower
        if attempt.queue.cohort and rules.reclaim is not Preempt.ANY:
            changes["reclaimWithinCohort: Any"] = replace(rules, reclaim=Preempt.ANY)
        for setting, changed in changes.items():
            queue = replace(attempt.queue, preemption=changed)
            plan = self._evaluator.plan(replace_fields(attempt, queue=queue))
            yield from self._remedy("preemption", f"With {setting} on {queue.name}", plan)

    def _more_quota(self) -> Iterator[Remedy]:
        attempt = self._attempt
        lacking = {
            item: need - attempt.account.available(item)
            for item, need in self._option.usage.items()
            if need > attempt.account.available(item)
        }
        if not lacking:
            return
        with self._assuming(_raised(attempt.queue, lacking)):
            plan = self._plan(attempt.gang)
        amounts = [f"{format_amount(r, n)} more {r} of {f}" for (f, r), n in lacking.items()]
        change = f"With {listing(amounts)} in the nominalQuota of {attempt.queue.name}"
        yield from self._remedy("quota", change, plan)

    @contextmanager
    def _assuming(self, queue: ClusterQueue) -> Iterator[None]:
        config = self._state.config
        accounts = config.accounts
        config.accounts = self._state.fresh_accounts((config.queues | {queue.name: queue}).values())
        try:
            yield
        finally:
            config.accounts = accounts

    def _toleration(self) -> Iterator[Remedy]:
        """Only for the taint that most of its nodes have: a rarer one is there to keep jobs off."""
        demands, gang = self._option.demands, self._attempt.gang
        taints = Counter(
            untolerated(in_service(node).taints, demand.pod.nodes.tolerations)
            for node in filter(None, self._state.ledger.nodes)
            for demand in demands
            if selects(demand.pod.nodes, node) and count_gpus(node.allocatable)
        )
        for taint, _ in taints.most_common(1):
            if taint:
                added = Toleration(taint.key, "Exists")
                pod_sets = tuple(
                    replace(s, nodes=replace(s.nodes, tolerations=(*s.nodes.tolerations, added)))
                    for s in gang.pod_sets
                )
                change = f"With a toleration for {taint.key}, on the job or its flavor,"
                plan = self._plan(replace(gang, pod_sets=pod_sets))
                yield from self._remedy("toleration", change, plan)

    def _no_spares(self) -> Iterator[Remedy]:
        config = self._state.config
        policy = config.policy
        if policy.spares:
            config.policy = replace(policy, spares=None)
            try:
                plan = self._plan(self._attempt.gang)
            finally:
                config.policy = policy
            yield from self._remedy("spares", "With no spares in the SchedulerPolicy", plan)

    def _back_in_service(self) -> Iterator[Remedy]:
        fit_cache, node_health, attempt = (
            self._state.fit_cache,
            self._state.node_health,
            self._attempt,
        )
        faulty, sick = node_health.faulty, set(node_health.faulty)
        down = {
            column: node
            for column, node in enumerate(fit_cache.ledger.nodes)
            if node
            and (node.cordoned or not node.ready or column in sick)
            and any(selects(demand.pod.nodes, node) for demand in self._option.demands)
        }
        if not down:
            return
        try:
            node_health.faulty = []
            for node in down.values():
                fit_cache.set_node(node.name, in_service(node))
            node_set = self._evaluator.node_set(attempt.gang, attempt.now).avoiding(list(down))
            plan = self._evaluator.plan(replace_fields(attempt, node_set=node_set))
        finally:
            node_health.faulty = faulty
            for node in down.values():
                fit_cache.set_node(node.name, node)
        if plan:
            used = set(self._evaluator.admission(attempt, plan).nodes)
            names = sorted(node.name for node in down.values() if node.name in used)
            yield from self._remedy("nodes", f"With {listing(names)} back in service", plan)

    def _stop_jobs(self) -> Iterator[Remedy]:
        claim = drain(self._state, self._attempt, self._attempt.node_set)
        if claim is None or not claim.awaited:
            return
        with self._state.trial() as trial:
            trial.without(claim.awaited)
            works = self._evaluator.has_quota(self._attempt, claim.option)
        if works:
            names = listing(sorted(running.gang.ref for running in claim.awaited))
            yield Remedy("jobs", f"Once {names} had ended it would start.")


def _raised(queue: ClusterQueue, extra: Amounts) -> ClusterQueue:
    def raised(quota: Quota) -> Quota:
        return replace(quota, nominal=quota.nominal + extra.get((quota.flavor, quota.resource), 0))

    groups = (replace(g, quotas=tuple(map(raised, g.quotas))) for g in queue.resource_groups)
    return replace(queue, resource_groups=tuple(groups))
