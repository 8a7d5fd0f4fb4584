"""The refusal of a waiting gang, from the same tests that refused it."""

from collections import Counter
from dataclasses import replace

from closeknit.engine.admission.evaluator import AdmissionEvaluator
from closeknit.engine.cache.affinity_conflicts import inside_nodes, rule_unmet
from closeknit.engine.nodes.ledger import View
from closeknit.engine.nodes.node_fit import objection, selects
from closeknit.engine.nodes.topology_tree import missing_levels
from closeknit.engine.placement.best_domain import (
    best_domain,
    fit_at_best,
    in_service,
    towards_a_slice,
)
from closeknit.engine.placement.multi_set import MultiSetPlacer
from closeknit.engine.placement.request import PodSetRequest, most_pods
from closeknit.engine.queueing.attempt import SchedulingAttempt, queue_order
from closeknit.engine.queueing.order import lots_by_queue
from closeknit.engine.queueing.pending import EquivalenceClass, PendingQueue
from closeknit.engine.quota.flavor_assigner import MAX_OPTIONS, FlavorAssignment
from closeknit.engine.quota.size_rules import is_ruled
from closeknit.model import (
    AwaitingCheckpoints,
    BackingOff,
    Behind,
    Gang,
    NoDomainFits,
    NoJointFit,
    OverMaxQuota,
    QuotaHeld,
    QuotaShort,
    Refusal,
    Spares,
    Strategy,
    format_amount,
)
from closeknit.model.pod_constraints import exclusive
from closeknit.model.text import clock, listing, plural, short_level


def out_of_line(gang: Gang, now: float) -> Refusal | None:
    if gang.blocked is None and gang.not_before is not None and now < gang.not_before:
        return BackingOff(gang.not_before)
    return gang.blocked


def behind(
    evaluator: AdmissionEvaluator, line: PendingQueue, attempt: SchedulingAttempt
) -> Behind | None:
    """The gang that a strict queue makes it wait for."""
    if attempt.queue.strategy is Strategy.BEST_EFFORT:
        return None
    state, place = evaluator.state, queue_order(attempt.gang)
    lots: list[EquivalenceClass] = lots_by_queue(state, line).get(attempt.queue.name, [])
    closed: set[str] = set()
    for lot in sorted(
        (lot for lot in lots if lot.queue_order < place), key=lambda lot: lot.queue_order
    ):
        options = state.options(lot.head)
        closed.update(*(o.flavors for o in options) if isinstance(options, list) else ())
        strict = attempt.queue.strategy is Strategy.STRICT
        if strict or not any(closed.isdisjoint(option.flavors) for option in attempt.options):
            return Behind(lot.head.ref, attempt.queue.name, attempt.queue.strategy.value)
    return None


def diagnose(
    evaluator: AdmissionEvaluator, attempt: SchedulingAttempt
) -> tuple[FlavorAssignment, Refusal]:
    """The option that came nearest, and what stopped it."""

    def distance(entry: tuple[FlavorAssignment, Refusal]) -> tuple[bool, bool, float]:
        refusal = entry[1]
        missing = 1 - refusal.best / refusal.need if isinstance(refusal, NoDomainFits) else 0
        return refusal.never, isinstance(refusal, QuotaShort | QuotaHeld), missing

    entries = [(option, _refusal(evaluator, attempt, option)) for option in attempt.options]
    option, refusal = min(entries, key=distance)
    if len(entries) >= MAX_OPTIONS and refusal.never:
        return option, NoJointFit(tuple(d.name for d in option.demands), cut_short=True)
    return option, refusal


def _refusal(
    evaluator: AdmissionEvaluator, attempt: SchedulingAttempt, option: FlavorAssignment
) -> Refusal:
    account, name = attempt.account, attempt.queue.name
    if (pause := evaluator.holds.pause_of(attempt.gang.key)) and attempt.now < pause.until:
        return AwaitingCheckpoints(pause.until)
    for item, need in option.usage.items():
        if need > (most := account.available(item, idle=True)):
            return OverMaxQuota(name, *item, need, most)
    short = [(i, need) for i, need in option.usage.items() if need > account.available(i)]
    for demand in option.demands:
        if _most(evaluator, attempt, demand) < demand.shape.count and attempt.patient_until is None:
            return _no_domain(evaluator, attempt, option, demand, has_quota=not short)
    if short:
        item, need = short[0]
        return QuotaShort(name, *item, need, account.available(item))
    if claim := evaluator.holds.quota_holder(attempt, option.usage):
        return QuotaHeld(claim.gang.ref)
    if unmet := rule_unmet(attempt.node_set, option.demands):
        return unmet
    attempt = replace(attempt, node_set=replace(attempt.node_set, rules=None))
    for demand in option.demands:
        if not attempt.node_set.fits(demand):
            return _no_domain(evaluator, attempt, option, demand, has_quota=True)
    if len(option.demands) > 1:
        joint = MultiSetPlacer(attempt.node_set, option.demands)
        if joint.solve() is None:
            return NoJointFit(tuple(demand.name for demand in option.demands), joint.cut_short)
    return Refusal()


def _most(evaluator: AdmissionEvaluator, attempt: SchedulingAttempt, demand: PodSetRequest) -> int:
    """What one domain could hold at best. A node that is out of service is expected back."""
    fit = fit_at_best(evaluator.state.fit_cache, demand, _barred_spares(attempt))
    return most_pods(attempt.node_set.tree(demand), fit, demand.shape)


def _barred_spares(attempt: SchedulingAttempt) -> Spares | None:
    spares, gang = attempt.policy.spares, attempt.gang
    return spares if spares and gang.gpus and not spares.lends_to(gang.priority) else None


def _no_domain(
    evaluator: AdmissionEvaluator,
    attempt: SchedulingAttempt,
    option: FlavorAssignment,
    demand: PodSetRequest,
    *,
    has_quota: bool,
) -> NoDomainFits:
    tree, shape = attempt.node_set.tree(demand), demand.shape
    best, domain, nearest = 0, None, None
    if tree.size:
        index, best = best_domain(attempt.node_set, demand)
        domain = tree.name(shape.required, index) or None
        if shape.layers:
            depth = shape.layers[0][0]
            inside = tree.within(depth, tree.span(shape.required, index))
            order, towards = towards_a_slice(attempt.node_set, demand, depth)
            first = next(each for each in order.tolist() if each in inside)
            nearest = tree.name(depth, first), int(towards[first])
    most = _most(evaluator, attempt, demand)
    notes = (
        _unusable(evaluator, demand)
        if most < shape.count
        else _obstacles(evaluator, attempt, demand)
    )
    notes += _spares(evaluator, attempt, demand, never=most < shape.count)
    if attempt.patient_until is None and is_ruled(demand, attempt.gang):
        notes.insert(0, "That shape is set by sizeRules in the SchedulerPolicy.")
    notes += inside_nodes(
        evaluator.state, demand, View.EMPTY if most < shape.count else View.CURRENT
    )
    flavors = next(c.flavors for c in option.choices if c.demand.name == demand.name)
    return NoDomainFits(
        flavor=listing(sorted(set(flavors.values()))),
        pod_set=demand.name if len(option.demands) > 1 else None,
        level=tree.levels[shape.required - 1] if shape.required else None,
        need=shape.count,
        best=best,
        domain=domain,
        slices=tuple((tree.levels[depth - 1], size) for depth, size in shape.layers),
        nearest=nearest,
        most=most if most < shape.count else None,
        notes=tuple(notes),
        has_quota=has_quota,
    )


def _unusable(evaluator: AdmissionEvaluator, demand: PodSetRequest) -> list[str]:
    """Why nodes take no such pod, even when empty."""
    pod, reasons = demand.pod, Counter[str]()
    nodes = [node for node in evaluator.state.ledger.nodes if node]
    if not nodes:
        return ["There are no nodes."]
    for node in nodes:
        if not selects(pod.nodes, node):
            reasons["outside the flavor's nodeLabels or the job's selector and affinity"] += 1
        elif missing := missing_levels(node, pod.levels):
            reasons[f"without the label {missing[0]}"] += 1
        elif reason := objection(pod.nodes, in_service(node)):
            reasons[reason] += 1
        elif short := [
            r
            for r, n in pod.requests.items()
            if n > node.allocatable.get(r, 0) and not exclusive(r)
        ]:
            amount = format_amount(short[0], pod.requests[short[0]])
            reasons[f"with less than {amount} {short[0]}"] += 1
    parts = [f"{plural(count, 'node')} {reason}" for reason, count in sorted(reasons.items())]
    return [f"Left out: {'; '.join(parts[:6])}."] if parts else []


def _spares(
    evaluator: AdmissionEvaluator, attempt: SchedulingAttempt, demand: PodSetRequest, *, never: bool
) -> list[str]:
    if (spares := _barred_spares(attempt)) is None:
        return []
    fit_cache, tree, shape = evaluator.state.fit_cache, attempt.node_set.tree(demand), demand.shape
    if never:
        matter = most_pods(tree, fit_at_best(fit_cache, demand), shape) >= shape.count
    else:
        free = set(tree.columns[fit_cache.fit(demand.pod, View.CURRENT) > 0].tolist())
        matter = not free.isdisjoint(evaluator.spare_columns().tolist())
    if not matter:
        return []
    each = f"each {short_level(spares.level)}"
    return [f"The policy keeps {plural(spares.nodes, 'node')} spare in {each}."]


def _obstacles(
    evaluator: AdmissionEvaluator, attempt: SchedulingAttempt, demand: PodSetRequest
) -> list[str]:
    state, gang = evaluator.state, attempt.gang
    tree = attempt.node_set.tree(demand)
    free = set(tree.columns[state.fit_cache.fit(demand.pod, View.CURRENT) > 0].tolist())
    loose = int(attempt.node_set.fit(demand).sum())
    notes = []
    if loose >= demand.shape.count:
        notes.append(f"There is room for {plural(loose, 'pod')} in all, but not in that shape.")
    notes += [
        f"Other free nodes are held for {claim.gang.ref}."
        for claim in sorted(
            evaluator.holds.binding(gang, attempt.now), key=lambda claim: claim.queue_order
        )
        if not free.isdisjoint(claim.columns)
    ]
    notes += (
        f"Other free nodes are kept for maintenance window {window.name} until {clock(window.end)}."
        for window in evaluator.windows.barring(gang, attempt.now)
        if not free.isdisjoint(evaluator.windows.columns(window))
    )
    if faulty := sorted(tree.names[tree.positions[c]] for c in free & {*state.node_health.faulty}):
        notes.append(f"Free but faulty: {listing(faulty, 3)}.")
    if shunned := sorted(name for name in gang.bad_nodes if state.ledger.columns.get(name) in free):
        why = f"on {shunned[0]}, {gang.bad_nodes[shunned[0]]}"
        notes.append(f"For now it avoids {listing(shunned, 3)}: {why}.")
    soon = attempt.node_set.seen(View.AFTER_TERMINATION)
    if soon.fits(demand):
        names = (tree.names[position] for position in soon.place(demand) or ())
        pods = (pod for name in names for pod in state.pods_on.get(name, {}).values())
        leaving = sorted(pod.key for pod in pods if state.is_leaving(pod))
        notes.append(f"It fits once these pods have ended: {listing(leaving)}.")
    if attempt.patient_until is not None:
        notes.append(f"It waits for its preferred level until {clock(attempt.patient_until)}.")
    return notes
