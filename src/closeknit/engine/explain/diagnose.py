"""The refusal of a waiting gang, from the same tests that refused it."""

import dataclasses
from collections import Counter

from msgspec.structs import replace

from closeknit.engine.admission.evaluator import AdmissionEvaluator
from closeknit.engine.cache.affinity_conflicts import inside_nodes, rule_unmet
from closeknit.engine.cache.state import State
from closeknit.engine.explain.blockers import ready_times
from closeknit.engine.explain.bookings import in_view_of_bookings, with_partly_booked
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
from closeknit.engine.placement.node_set import NodeSet
from closeknit.engine.placement.request import PodSetRequest, most_pods
from closeknit.engine.queueing.attempt import SchedulingAttempt
from closeknit.engine.quota.flavor_assigner import MAX_OPTIONS, FlavorAssignment, PodSetFlavors
from closeknit.engine.quota.size_rules import is_ruled
from closeknit.model import (
    AwaitingCheckpoints,
    BackingOff,
    Gang,
    NoDomainFits,
    NoJointFit,
    OverMaxQuota,
    QuotaHeld,
    QuotaShort,
    Refusal,
    Spares,
    format_amount,
)
from closeknit.model.pod_constraints import exclusive
from closeknit.model.refusals import RuleUnmet
from closeknit.model.text import clock, listing, nodes_are, plural

QUOTA_ONLY = "closeknit.dev/placement: quota-only"


def lacks_nodes(state: State, part: PodSetFlavors) -> bool:
    """Whether a pod set's flavors could be quota-only, and no node of theirs is of its kind."""
    flavors = [state.config.flavors[name] for name in part.flavors.values()]
    if not flavors or part.request.pod.levels or any(each.quota_only for each in flavors):
        return False
    wanted = [name for name, n in part.request.pod.requests.items() if n and not exclusive(name)]
    return not any(
        all(each.node_labels.items() <= node.labels.items() for each in flavors)
        and all(map(node.allocatable.get, wanted))
        for node in filter(None, state.ledger.nodes)
    )


def not_queued(gang: Gang, now: float) -> Refusal | None:
    if gang.blocked is None and gang.not_before is not None and now < gang.not_before:
        return BackingOff(gang.not_before)
    return gang.blocked


def diagnose(
    evaluator: AdmissionEvaluator, attempt: SchedulingAttempt
) -> tuple[FlavorAssignment, Refusal]:
    """The choice of flavors that came nearest, and what stopped it."""

    def distance(entry: tuple[FlavorAssignment, Refusal]) -> tuple[bool, bool, float]:
        refusal = entry[1]
        missing = 1 - refusal.best / refusal.need if isinstance(refusal, NoDomainFits) else 0
        return refusal.never, isinstance(refusal, QuotaShort | QuotaHeld), missing

    options = with_partly_booked(evaluator, attempt)
    entries = [(flavors, _refusal(evaluator, attempt, flavors)) for flavors in options]
    flavors, refusal = min(entries, key=distance)
    refusal = in_view_of_bookings(evaluator, attempt, flavors, refusal)
    if len(entries) >= MAX_OPTIONS and refusal.never:
        return flavors, NoJointFit(tuple(r.name for r in flavors.requests), cut_short=True)
    return flavors, refusal


def _refusal(
    evaluator: AdmissionEvaluator, attempt: SchedulingAttempt, flavors: FlavorAssignment
) -> Refusal:
    account, name = attempt.account, attempt.queue.name
    if until := evaluator.holds.paused_until(attempt):
        return AwaitingCheckpoints(until)
    for item, need in flavors.usage.items():
        if need > (most := account.available(item, idle=True)):
            return OverMaxQuota(name, *item, need, most)
    short = list(attempt.quota_shortfall(flavors.usage))
    for request in flavors.requests:
        most = _most(attempt, request, _barred_spares(attempt))
        if most < request.shape.count and attempt.insists_until is None:
            return _no_domain(evaluator, attempt, flavors, request)
    if short or evaluator.holds.quota_holder(attempt, flavors.usage):
        # More quota would not help a gang whose rules cannot be kept once every job has ended.
        drained = NodeSet(
            evaluator.state.fit_cache, View.UNMANAGED_ONLY, rules=attempt.node_set.rules
        )
        if unmet := _spread_unmet(drained, flavors):
            return replace(unmet, has_quota=False)
    if short:
        return QuotaShort(name, *short[0], flavors.usage[short[0]], account.available(short[0]))
    if hold := evaluator.holds.quota_holder(attempt, flavors.usage):
        return QuotaHeld(hold.gang.ref)
    if unmet := _rule_unmet(attempt.node_set, flavors):
        return unmet
    attempt = replace(attempt, node_set=replace(attempt.node_set, rules=None))
    for request in flavors.requests:
        if not attempt.node_set.fits(request):
            return _no_domain(evaluator, attempt, flavors, request)
    if len(flavors.requests) > 1:
        joint = MultiSetPlacer(attempt.node_set, flavors.requests)
        if joint.solve() is None:
            return NoJointFit(tuple(request.name for request in flavors.requests), joint.cut_short)
    return Refusal()


def _rule_unmet(node_set: NodeSet, flavors: FlavorAssignment) -> RuleUnmet | None:
    """A search that stopped early has not shown that the rules cannot be kept."""
    work = node_set.fit_cache.ledger.work
    abandoned, unmet = work.abandoned, rule_unmet(node_set, flavors.requests)
    if unmet and work.abandoned > abandoned:
        return replace(unmet, hopeless=False, cut_short=True)
    return unmet


def _spread_unmet(drained: NodeSet, flavors: FlavorAssignment) -> RuleUnmet | None:
    """Affinity is left aside, since the pods that it asks for may yet come."""
    if (rules := drained.rules) is None:
        return None
    own = {name: replace(each, affinity=()) for name, each in rules.own.items()}
    return _rule_unmet(replace(drained, rules=dataclasses.replace(rules, own=own)), flavors)


def _most(attempt: SchedulingAttempt, request: PodSetRequest, spares: Spares | None = None) -> int:
    """What one domain could hold at best. A node that is out of service is expected back."""
    fit = fit_at_best(attempt.node_set.fit_cache, request, spares)
    return most_pods(attempt.node_set.tree(request), fit, request.shape)


def _barred_spares(attempt: SchedulingAttempt) -> Spares | None:
    spares, gang = attempt.policy.spares, attempt.gang
    return spares if spares and spares.excludes(gang) else None


def _no_domain(
    evaluator: AdmissionEvaluator,
    attempt: SchedulingAttempt,
    flavors: FlavorAssignment,
    request: PodSetRequest,
) -> NoDomainFits:
    tree, shape = attempt.node_set.tree(request), request.shape
    best, domain, nearest = 0, None, None
    if tree.size:
        ready = ready_times(evaluator.state, attempt.node_set, request, shape.required)
        index, best = best_domain(attempt.node_set, request, ready)
        domain = tree.name(shape.required, index) or None
        if shape.layers:
            depth = shape.layers[0][0]
            inside = tree.within(depth, tree.span(shape.required, index))
            order, towards = towards_a_slice(attempt.node_set, request, depth)
            first = next(each for each in order.tolist() if each in inside)
            nearest = tree.name(depth, first), int(towards[first])
    most = _most(attempt, request, _barred_spares(attempt))
    never = most < shape.count
    notes = _unusable(evaluator, request) if never else _obstacles(evaluator, attempt, request)
    if never and (spares := _barred_spares(attempt)) and _most(attempt, request) >= shape.count:
        notes.append(f"The policy keeps {spares}.")
    if attempt.insists_until is None and is_ruled(request, attempt.gang):
        notes.insert(0, "That shape is set by sizeRules in the SchedulerPolicy.")
    notes += inside_nodes(evaluator.state, request, View.EMPTY if never else View.CURRENT)
    part = next(each for each in flavors.pod_sets if each.request.name == request.name)
    has_quota = not attempt.quota_shortfall(flavors.usage)
    # With quota to spare, the annotation is tried, and offered as a remedy.
    if never and not has_quota and lacks_nodes(evaluator.state, part):
        notes.append(f"If an autoscaler adds its nodes, annotate the flavor with {QUOTA_ONLY}.")
    return NoDomainFits(
        flavor=listing(sorted(set(part.flavors.values()))),
        pod_set=request.name if len(flavors.requests) > 1 else None,
        level=tree.levels[shape.required - 1] if shape.required else None,
        need=shape.count,
        best=best,
        domain=domain,
        slices=tuple((tree.levels[depth - 1], size) for depth, size in shape.layers),
        nearest=nearest,
        most=most if never else None,
        notes=tuple(notes),
        has_quota=has_quota,
    )


def _unusable(evaluator: AdmissionEvaluator, request: PodSetRequest) -> list[str]:
    """Why nodes take no such pod, even when empty."""
    pod, reasons = request.pod, Counter[str]()
    nodes = [node for node in evaluator.state.ledger.nodes if node]
    if not nodes:
        return ["There are no nodes."]
    divisible = [(name, amount) for name, amount in pod.requests.items() if not exclusive(name)]
    for node in nodes:
        if not selects(pod.nodes, node):
            reasons["outside the flavor's nodeLabels or the job's selector and affinity"] += 1
        elif missing := missing_levels(node, pod.levels):
            reasons[f"without the label {missing[0]}"] += 1
        elif reason := objection(pod.nodes, in_service(node)):
            reasons[reason] += 1
        elif short := [r for r, n in divisible if n > node.allocatable.get(r, 0)]:
            amount = format_amount(short[0], pod.requests[short[0]])
            reasons[f"with less than {amount} {short[0]}"] += 1
    parts = [f"{plural(count, 'node')} {reason}" for reason, count in sorted(reasons.items())]
    return [f"It cannot use {'; '.join(parts[:6])}."] if parts else []


def _obstacles(
    evaluator: AdmissionEvaluator, attempt: SchedulingAttempt, request: PodSetRequest
) -> list[str]:
    state, gang = evaluator.state, attempt.gang
    tree = attempt.node_set.tree(request)
    free = set(tree.columns[state.fit_cache.fit(request.pod, View.CURRENT) > 0].tolist())
    loose = int(attempt.node_set.fit(request).sum())
    notes = []
    if loose >= request.shape.count:
        notes.append(f"There is room for {plural(loose, 'pod')} in all, but not in that shape.")
    for each in evaluator.restrictions_on(gang, attempt.now):
        if not free.isdisjoint(each.columns):
            notes.append(f"Other free nodes are held {each.purpose}.")
    if faulty := sorted(tree.names[tree.positions[c]] for c in free & {*state.node_health.faulty}):
        notes.append(f"{nodes_are(faulty, 3)} free, but faulty.")
    if avoided := sorted(name for name in gang.bad_nodes if state.ledger.columns.get(name) in free):
        why = f"on {avoided[0]}, {gang.bad_nodes[avoided[0]]}"
        notes.append(f"For now it avoids {listing(avoided, 3)}: {why}.")
    soon = attempt.node_set.seen(View.AFTER_TERMINATION)
    if soon.fits(request):
        names = (tree.names[position] for position in soon.place(request) or ())
        pods = (pod for name in names for pod in state.pods_on.get(name, {}).values())
        leaving = sorted(pod.key for pod in pods if state.is_leaving(pod))
        notes.append(f"It fits once these pods have ended: {listing(leaving)}.")
    if attempt.insists_until is not None:
        notes.append(f"It waits for its preferred level until {clock(attempt.insists_until)}.")
    return notes
