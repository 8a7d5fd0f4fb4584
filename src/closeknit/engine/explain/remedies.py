"""Changes with which a waiting gang would start now. Each is tried before it is offered."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from math import floor

from msgspec.structs import replace

from closeknit.engine.admission.evaluator import AdmissionEvaluator
from closeknit.engine.cache.what_if import what_if
from closeknit.engine.explain.bookings import next_closures
from closeknit.engine.explain.diagnose import QUOTA_ONLY, lacks_nodes
from closeknit.engine.nodes.node_fit import selects
from closeknit.engine.placement.best_domain import in_service
from closeknit.engine.preemption.cost import lost_work
from closeknit.engine.preemption.eligibility import HOUR
from closeknit.engine.preemption.preemptor import AdmissionPlan
from closeknit.engine.queueing.attempt import SchedulingAttempt
from closeknit.engine.quota.flavor_assigner import FlavorAssignment
from closeknit.engine.reservations.backfill import drain, footprint
from closeknit.model import (
    Behind,
    ClusterQueue,
    Defragmentation,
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
from closeknit.model.text import clock, listing, plural, short_level
from closeknit.model.values import Amounts

_MAX_SIZES_TRIED = 8


class Remedies:
    """Tries changes to a waiting gang or to the cluster, and lists those that would start it."""

    def __init__(
        self, evaluator: AdmissionEvaluator, attempt: SchedulingAttempt, flavors: FlavorAssignment
    ) -> None:
        self._evaluator, self._state = evaluator, evaluator.state
        self._attempt, self._flavors = attempt, flavors
        self._main = max(attempt.gang.pod_sets, key=lambda pod_set: (pod_set.gpus, pod_set.count))

    def all(self, ahead: Behind | None) -> list[Remedy]:
        """What the job's owner can do comes first, and then what an operator can."""
        if ahead:
            if self._evaluator.plan(self._attempt) is None:
                return []
            text = f"With BestEffortFIFO on ClusterQueue {ahead.queue} it would start now."
            return [Remedy("strategy", text)]
        return [
            *self._time_limit(),
            *self._toleration(),
            *self._quota_only(),
            *self._smaller_slices(),
            *self._looser_level(),
            *self._defragmentation(),
            *self._preemption(),
            *self._more_quota(),
            *self._back_in_service(),
            *self._no_spares(),
            *self._higher_priority(),
            *self._fewer_pods(),
            *self._stop_jobs(),
        ]

    def _plan(self, **edits: object) -> AdmissionPlan | None:
        """How the gang would start with these of its fields changed."""
        attempt = self._evaluator.attempt(replace(self._attempt.gang, **edits), self._attempt.now)
        return None if isinstance(attempt, Refusal) else self._evaluator.plan(attempt)

    def _with(self, pod_set: PodSet) -> AdmissionPlan | None:
        pod_sets = self._attempt.gang.pod_sets
        return self._plan(pod_sets=tuple(pod_set if s is self._main else s for s in pod_sets))

    def _remedy(self, kind: str, change: str, plan: AdmissionPlan | None) -> Iterator[Remedy]:
        if plan is None:
            return
        text = f"{change} it would start now"
        if not plan.victims:
            yield Remedy(kind, f"{text}.")
            return
        checkpoints, now = self._attempt.policy.checkpoints, self._attempt.now
        lost = sum(lost_work(victim, checkpoints, now) for victim in plan.victims)
        names = listing(sorted(admitted.gang.ref for admitted in plan.victims), 3)
        yield Remedy(kind, f"{text}, by evicting {names}.", round(lost / HOUR, 1))

    def _time_limit(self) -> Iterator[Remedy]:
        for start in next_closures(self._evaluator, self._attempt):
            if plan := self._plan(time_limit=floor(start - self._attempt.now)):
                change = f"With a time limit that ends by {clock(start)}"
                yield from self._remedy("time-limit", change, plan)
                return

    def _smaller_slices(self) -> Iterator[Remedy]:
        main, asked = self._main, self._main.topology
        if asked.group:
            return
        if asked.slices:
            level, size, inner = asked.slices[0].level, asked.slices[0].size, asked.slices[1:]
        elif asked.mode is Mode.REQUIRED and asked.level:
            level, size, inner = asked.level, main.count, ()
            asked = replace(asked, mode=Mode.PREFERRED)
        else:
            return
        step = inner[0].size if inner else 1
        sizes = [n for n in range(size // 2, 1, -1) if main.count % n == 0 and n % step == 0]
        for smaller in sizes[:_MAX_SIZES_TRIED]:
            changed = replace(asked, slices=(Slice(level, smaller), *inner))
            if plan := self._with(replace(main, topology=changed)):
                change = f"With slices of {smaller}"
                if not main.topology.slices:
                    change = f"With {short_level(level)} preferred and slices of {smaller}"
                yield from self._remedy("slices", change, plan)
                return

    def _looser_level(self) -> Iterator[Remedy]:
        asked, gang = self._main.topology, self._attempt.gang
        if asked.mode is not Mode.REQUIRED or not asked.level:
            return
        pod_sets = tuple(
            replace(each, topology=replace(each.topology, mode=Mode.PREFERRED))
            if each.topology.mode is Mode.REQUIRED
            else each
            for each in gang.pod_sets
        )
        change = f"With {short_level(asked.level)} preferred instead of required"
        yield from self._remedy("preferred", change, self._plan(pod_sets=pod_sets))

    def _fewer_pods(self) -> Iterator[Remedy]:
        main = self._main
        step = main.topology.slices[0].size if main.topology.slices else 1
        counts = range(main.count - step, 0, -step)
        for count, plan in _first_working(counts, lambda n: self._with(replace(main, count=n))):
            yield from self._remedy("pods", f"With {plural(count, 'pod')}", plan)

    def _higher_priority(self) -> Iterator[Remedy]:
        owners = (hold.gang.priority for hold in self._evaluator.holds.active.values())
        others = sorted({*self._state.priorities, *owners})
        above = [priority for priority in others if priority >= self._attempt.gang.priority]
        for priority, plan in _first_working(above, lambda n: self._plan(priority=n + 1)):
            yield from self._remedy("priority", f"With a priority above {priority}", plan)

    def _defragmentation(self) -> Iterator[Remedy]:
        attempt = self._attempt
        rules = replace(attempt.policy.defragmentation, after=0.0)
        change = "With defragmentation.after at 0s"
        if not attempt.defragments:
            change = "With defragmentation enabled in the SchedulerPolicy"
        for relaxed in dict.fromkeys((rules, Defragmentation(rules.enabled))):
            policy = replace(attempt.policy, defragmentation=relaxed)
            changed = replace(attempt, policy=policy, defragments=True)
            if plan := self._evaluator.plan(changed):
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
            plan = self._evaluator.plan(replace(attempt, queue=queue))
            yield from self._remedy("preemption", f"With {setting} on {queue.name}", plan)

    def _more_quota(self) -> Iterator[Remedy]:
        attempt = self._attempt
        if not (lacking := attempt.quota_shortfall(self._flavors.usage)):
            return
        with what_if(self._state) as scenario:
            scenario.with_quotas(_raised(attempt.queue, lacking))
            plan = self._plan()
        amounts = [f"{format_amount(r, n)} more {r} of {f}" for (f, r), n in lacking.items()]
        change = f"With {listing(amounts)} in the nominalQuota of {attempt.queue.name}"
        yield from self._remedy("quota", change, plan)

    def _toleration(self) -> Iterator[Remedy]:
        """Only for the taint that most of its nodes have: a rarer one is there to keep jobs off."""
        requests, gang = self._flavors.requests, self._attempt.gang
        taints = Counter(
            untolerated(in_service(node).taints, request.pod.nodes.tolerations)
            for node in filter(None, self._state.ledger.nodes)
            for request in requests
            if selects(request.pod.nodes, node) and count_gpus(node.allocatable)
        )
        for taint, _ in taints.most_common(1):
            if taint:
                added = Toleration(taint.key, "Exists")
                pod_sets = tuple(
                    replace(s, nodes=replace(s.nodes, tolerations=(*s.nodes.tolerations, added)))
                    for s in gang.pod_sets
                )
                change = f"With a toleration for {taint.key}, on the job or its flavor,"
                yield from self._remedy("toleration", change, self._plan(pod_sets=pod_sets))

    def _quota_only(self) -> Iterator[Remedy]:
        state = self._state
        bare = (part for part in self._flavors.pod_sets if lacks_nodes(state, part))
        if names := sorted({name for part in bare for name in part.flavors.values()}):
            with what_if(state) as scenario:
                flavors = (state.config.flavors[name] for name in names)
                scenario.with_flavors([replace(each, quota_only=True) for each in flavors])
                plan = self._plan()
            change = (
                f"If an autoscaler adds the nodes of ResourceFlavor {listing(names)}, "
                f"then with the annotation {QUOTA_ONLY} on it"
            )
            yield from self._remedy("quota-only", change, plan)

    def _no_spares(self) -> Iterator[Remedy]:
        if self._attempt.policy.spares:
            with what_if(self._state) as scenario:
                scenario.with_policy(replace(self._attempt.policy, spares=None))
                plan = self._plan()
            yield from self._remedy("spares", "With no spares in the SchedulerPolicy", plan)

    def _back_in_service(self) -> Iterator[Remedy]:
        attempt, faulty = self._attempt, set(self._state.node_health.faulty)
        down = {
            column: node
            for column, node in enumerate(self._state.ledger.nodes)
            if node
            and (node.cordoned or not node.ready or column in faulty)
            and any(selects(request.pod.nodes, node) for request in self._flavors.requests)
        }
        if not down:
            return
        with what_if(self._state) as scenario:
            scenario.with_repaired(down.values())
            node_set = self._evaluator.node_set(attempt.gang, attempt.now).avoiding(list(down))
            plan = self._evaluator.plan(replace(attempt, node_set=node_set))
        if plan:
            used, _ = footprint(node_set, plan.flavors, plan.placed)
            names = sorted(down[column].name for column in used if column in down)
            yield from self._remedy("nodes", f"With {listing(names)} back in service", plan)

    def _stop_jobs(self) -> Iterator[Remedy]:
        hold = drain(self._state, self._attempt, self._attempt.node_set)
        if hold is None or not hold.awaited:
            return
        with what_if(self._state, hold.awaited):
            works = self._evaluator.has_quota(self._attempt, hold.flavors)
        if works:
            names = listing(sorted(admitted.gang.ref for admitted in hold.awaited))
            yield Remedy("jobs", f"Once {names} had ended it would start.")


def _first_working(
    values: Sequence[int], plan: Callable[[int], AdmissionPlan | None]
) -> list[tuple[int, AdmissionPlan | None]]:
    """The first value that gives a plan, if any does. All later ones are taken to work too."""
    index = bisect_left(values, True, key=lambda value: plan(value) is not None)
    return [(value, plan(value)) for value in values[index : index + 1]]


def _raised(queue: ClusterQueue, extra: Amounts) -> ClusterQueue:
    def raised(quota: Quota) -> Quota:
        return replace(quota, nominal=quota.nominal + extra.get((quota.flavor, quota.resource), 0))

    groups = (replace(g, quotas=tuple(map(raised, g.quotas))) for g in queue.resource_groups)
    return replace(queue, resource_groups=tuple(groups))
