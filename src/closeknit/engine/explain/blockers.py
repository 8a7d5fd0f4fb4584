"""Exactly what is in a waiting gang's way, and what protects it."""

from collections.abc import Iterator
from math import inf

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from closeknit.engine.admission.evaluator import AdmissionEvaluator
from closeknit.engine.cache.state import State
from closeknit.engine.cache.what_if import what_if
from closeknit.engine.explain.protection import why_protected
from closeknit.engine.nodes.ledger import View
from closeknit.engine.nodes.node_fit import objection, selects
from closeknit.engine.nodes.occupancy import AdmittedGang
from closeknit.engine.placement.best_domain import fit_at_best, towards_a_slice
from closeknit.engine.placement.node_set import NodeSet
from closeknit.engine.placement.request import PodSetRequest, capacities
from closeknit.engine.preemption.eligibility import PreemptionEligibility
from closeknit.engine.queueing.attempt import SchedulingAttempt
from closeknit.engine.quota.flavor_assigner import FlavorAssignment
from closeknit.model import Blocker, Node, QuotaShort, Verdict, count_gpus, format_amount
from closeknit.model.text import clock, listing, nodes_are

_NEAREST = 3
_MAX_DOMAINS = 12
_MAX_EACH = 24
_MAX_STEPS = 200


def ready_times(
    state: State, node_set: NodeSet, request: PodSetRequest, depth: int
) -> NDArray[np.float64]:
    """When time limits give each domain of a depth the room that a pod set lacks there.

    That is room for all of it at its required level, and elsewhere for one more slice or pod.
    """
    tree, shape = node_set.tree(request), request.shape
    times = np.full(len(tree.bounds[depth]) - 1, inf)
    limited = [admitted for admitted in state.admitted.values() if admitted.end < inf]
    if not limited:
        return times
    node_set = replace(node_set, rules=None)
    room = capacities(tree, node_set.fit(request), shape)[depth]
    wanted = shape.count if depth == shape.required else room + 1
    limited.sort(key=lambda admitted: admitted.end)
    # A long list is taken in steps, which can put a domain's time a little late.
    step = -(-len(limited) // _MAX_STEPS)
    with what_if(state) as scenario:
        for start in range(0, len(limited), step):
            ending = limited[start : start + step]
            for admitted in ending:
                scenario.remove(admitted)
            enough = capacities(tree, node_set.fit(request), shape)[depth] >= wanted
            times[enough & (times == inf)] = ending[-1].end
            if np.count_nonzero(times < inf) >= _MAX_DOMAINS:
                break
    return times


class Blockers:
    """Lists the jobs, pods, nodes and restrictions that are in one waiting gang's way."""

    def __init__(
        self, evaluator: AdmissionEvaluator, attempt: SchedulingAttempt, flavors: FlavorAssignment
    ) -> None:
        self._evaluator, self._state, self._attempt = evaluator, evaluator.state, attempt
        held = evaluator.holds.held_for(attempt.gang.key)
        self._eligibility = PreemptionEligibility(evaluator.state, attempt, flavors, held)

    def of_quota(self, short: QuotaShort) -> list[Blocker]:
        """The gangs that use the quota: the queue's own, and those of queues that borrow it."""
        item, mine = (short.flavor, short.resource), self._attempt.account
        accounts = self._state.config.accounts.queues
        related = {name: each for name, each in accounts.items() if each.branches(mine)}
        first = {name for name, each in related.items() if each is mine or each.borrows([item])}
        users = [g for g in self._state.admitted.values() if item in g.usage and g.queue in related]
        users.sort(key=lambda g: (g.queue not in first, g.end, -g.usage[item], g.gang.key))
        blockers = [Blocker("quota", short.queue, short.message())]
        for admitted in users[:_MAX_EACH]:
            amount = format_amount(short.resource, admitted.usage[item])
            blockers.append(self._job(admitted, f"uses {amount} {short.resource}"))
        return blockers

    def of_shape(self, request: PodSetRequest) -> list[Blocker]:
        """What is in the way in the domains that come free first, or else nearest to fitting."""
        node_set, shape = self._attempt.node_set, request.shape
        tree = node_set.tree(request)
        if not tree.size:
            return []
        depth = shape.required or (shape.layers[0][0] if shape.layers else tree.rack_depth)
        fit, empty = node_set.fit(request), fit_at_best(self._state.fit_cache, request)
        now, most = capacities(tree, fit, shape)[depth], capacities(tree, empty, shape)[depth]
        ready = ready_times(self._state, node_set, request, depth)
        if shape.required:
            # The best as the refusal names it, and then those that could hold the gang.
            order = np.lexsort((ready, -tree.total(depth, fit), -now))
            rest = order[1:][np.lexsort((most[order[1:]] < shape.count, ready[order[1:]]))]
            order = np.concatenate((order[:1], rest))[:_NEAREST]
            order = order[np.argsort(ready[order], kind="stable")]
        else:
            # It may span domains, so those that are nearly whole again matter, not the whole ones.
            order, _ = towards_a_slice(node_set, request, depth)
            order = order[np.argsort(ready[order], kind="stable")]
            gain = np.cumsum((most - now)[order])
            enough = int(np.searchsorted(gain, shape.count - int(now.sum()))) + 1
            order = order[: min(max(enough, _NEAREST), _MAX_DOMAINS)]
        found = (self._in(request, depth, domain)[:_MAX_EACH] for domain in order.tolist())
        return [blocker for blockers in found for blocker in blockers]

    def _in(self, request: PodSetRequest, depth: int, domain: int) -> list[Blocker]:
        state, tree = self._state, self._attempt.node_set.tree(request)
        where, span = tree.name(depth, domain) or None, tree.span(depth, domain)
        free = state.fit_cache.fit(request.pod, View.CURRENT)[span].tolist()
        empty = state.fit_cache.fit(request.pod, View.EMPTY)[span].tolist()
        blockers: list[Blocker] = []
        jobs: dict[AdmittedGang, list[str]] = {}
        names = dict(zip(tree.columns[span].tolist(), tree.names[span], strict=True))
        for (column, name), now, most in zip(names.items(), free, empty, strict=True):
            node = state.ledger.nodes[column]
            if node is None or not selects(request.pod.nodes, node):
                continue
            if reason := self._unfit(request, node, fits=most > 0):
                blockers.append(Blocker("node", name, f"Node {name} is {reason}.", where, (name,)))
            elif now < most:
                for _, admitted in sorted(state.gangs_on.get(column, {}).items()):
                    jobs.setdefault(admitted, []).append(name)
                blockers += self._pods(request, name, where)
        for admitted, nodes in sorted(jobs.items(), key=lambda item: item[0].end):
            blockers.append(self._job(admitted, f"has {listing(nodes, 3)}", where, tuple(nodes)))
        return [*self._restrictions(names, where), *blockers]

    def _unfit(self, request: PodSetRequest, node: Node, *, fits: bool) -> str | None:
        health = self._state.node_health.health(node.name)
        if health.verdict is Verdict.FAULTY:
            return f"faulty: {'; '.join(health.evidence)}"
        if why := self._attempt.gang.bad_nodes.get(node.name):
            return f"ruled out for this job: {why}"
        if fits:
            return None
        small = "too small for one pod"
        return objection(request.pod.nodes, node) or "; ".join((small, *health.evidence))

    def _pods(self, request: PodSetRequest, name: str, where: str | None) -> Iterator[Blocker]:
        state = self._state
        pods = [
            pod
            for _, pod in sorted(state.pods_on.get(name, {}).items())
            if not pod.verification and (state.is_leaving(pod) or pod.gang not in state.admitted)
        ]
        # Daemons are everywhere, and are named only where nothing else explains the lack of room.
        plain = not state.gangs_on.get(state.ledger.columns[name])
        with_gpus = [pod for pod in pods if count_gpus(pod.requests) or pod.problem]
        for pod in with_gpus or (pods if plain or not count_gpus(request.pod.requests) else []):
            what = "has not ended yet" if state.is_leaving(pod) else "is not managed by closeknit"
            if pod.problem:
                what = (
                    f"cannot be read ({pod.problem}), so any room that it might use counts as taken"
                )
            yield Blocker("pod", pod.key, f"Pod {pod.key} on {name} {what}.", where, (name,))

    def _restrictions(self, names: dict[int, str], where: str | None) -> Iterator[Blocker]:
        for each in self._evaluator.restrictions_on(self._attempt.gang, self._attempt.now):
            if nodes := tuple(sorted(names[column] for column in each.columns if column in names)):
                text = f"{nodes_are(nodes, 3)} held {each.purpose}."
                yield Blocker(each.kind, each.name, text, where, nodes)

    def _job(
        self,
        admitted: AdmittedGang,
        does: str,
        where: str | None = None,
        nodes: tuple[str, ...] = (),
    ) -> Blocker:
        gang, protection = admitted.gang, why_protected(self._eligibility, admitted)
        queue = f"ClusterQueue {admitted.queue}" if admitted.queue else "no queue"
        text = f"{gang.ref} ({queue}, priority {gang.priority}) {does}"
        if admitted.end < inf:
            text += f" until {clock(admitted.end)} at the latest"
        if protection:
            text += f". It may not be evicted: {protection}."
        else:
            text += ". It may be evicted, but no allowed set of evictions makes room."
        return Blocker("job", gang.ref, text, where, nodes, protection)
