"""Growth: quota and nodes for the pods that an admitted elastic gang has come to ask for.

The ranks that run stay where they are. New ones take the same flavors, stay inside the required
domain, and go into the racks that the gang has before any other.
"""

from collections.abc import Hashable
from dataclasses import dataclass
from dataclasses import replace as replace_fields
from itertools import zip_longest

import numpy as np
from msgspec.structs import replace

from closeknit.engine.admission.evaluator import AdmissionEvaluator
from closeknit.engine.admission.partial import largest
from closeknit.engine.cache.booked import is_booked
from closeknit.engine.cache.unplaced import is_quota_only
from closeknit.engine.nodes.occupancy import AdmittedGang
from closeknit.engine.placement.multi_set import place_gang
from closeknit.engine.placement.node_set import NodeSet
from closeknit.engine.placement.request import PodSetRequest
from closeknit.engine.preemption.preemptor import AdmissionPlan
from closeknit.engine.queueing.attempt import SchedulingAttempt
from closeknit.engine.queueing.order import behind
from closeknit.engine.queueing.pending import PendingQueue
from closeknit.engine.quota.flavor_assigner import FlavorAssignment
from closeknit.engine.quota.size_rules import rule_for, ruled_request
from closeknit.model import (
    Admission,
    Misconfigured,
    PodSetPlacement,
    PodSetQuota,
    Preemption,
    Refusal,
)
from closeknit.model.sizes import step_of
from closeknit.model.text import listing
from closeknit.model.values import Amounts, add_usage, count_gpus


@dataclass
class Grown:
    """A gang's admission with more ranks, and the plan that makes room for them."""

    admission: Admission
    plan: AdmissionPlan
    nodes: tuple[str, ...]
    """Those of the new ranks."""


class Growth:
    """Works out how one pod set of an admitted gang could grow now. It applies nothing."""

    def __init__(
        self, evaluator: AdmissionEvaluator, admitted: AdmittedGang, name: str, now: float
    ) -> None:
        self._evaluator, self._state, self._now = evaluator, evaluator.state, now
        self._admitted = admitted
        # The new pods are newcomers: they outrank nobody by age, and every hold binds them.
        self._gang = replace(admitted.gang, queued_at=max(now, admitted.gang.queued_at) + 1)
        self._pod_set = next(each for each in self._gang.pod_sets if each.name == name)
        quota, placement = admitted.admission.quota, admitted.admission.placement
        self._parts = {
            share.pod_set: (share, place or PodSetPlacement(()))
            for share, place in zip_longest(quota.pod_sets, placement)
        }
        self._share, place = self._parts.get(name, (None, PodSetPlacement(())))
        self._has, self._nodes = self._share.count if self._share else 0, place.nodes
        self._wholes: dict[Hashable, tuple[FlavorAssignment, list[NodeSet]]] = {}
        """By the flavors of each attempt: the whole pod set's request, and its `_scopes`."""

    def find(self, pending: PendingQueue, *, preempts: bool) -> Grown | None:
        """As many of the missing pods as can start, in whole slices."""
        attempts = self.attempts()
        for attempt in () if isinstance(attempts, Refusal) else attempts:
            if not preempts:
                attempt.queue = replace(attempt.queue, preemption=Preemption())
            if not behind(self._state, pending, attempt) and (grown := self._most(attempt)):
                return grown
        return None

    def attempts(self) -> list[SchedulingAttempt] | Refusal:
        """For each choice of flavors, the attempt to add the fewest pods that can come together."""
        state, gang, config = self._state, self._gang, self._state.config
        queue, share = config.route(gang.namespace, gang.queue), self._share
        if isinstance(queue, Refusal):
            return queue
        if queue.name != self._admitted.queue:
            return Misconfigured(
                "Its LocalQueue no longer names the ClusterQueue that admitted it."
            )
        requests = share.requests if share and share.count else self._pod_set.requests
        asked = replace(self._pod_set, requests=requests, min_count=None)
        options = state.assign_flavors(replace(gang, pod_sets=(asked,)))
        if isinstance(options, Refusal):
            return options
        if (
            share
            and share.count
            and any(
                is_quota_only(config, each.pod_sets[0]) != share.quota_only
                for each in options
                if each.names == {*share.flavors.values()}
            )
        ):
            return Misconfigured("Its flavor's closeknit.dev/placement has changed since it began.")
        held = {name for each in self._peers() for name in self._parts[each][0].flavors.values()}
        if not (options := [each for each in options if not held or each.names == held]):
            return Misconfigured(f"Its queue no longer offers it flavor {listing(sorted(held))}.")
        checks = [config.checks_for(queue.name, each.names, gang) for each in options]
        if all(checks):
            names = listing(checks[0])
            return Misconfigured(
                f"It would need AdmissionCheck {names}, which is not run for a job that grows."
            )
        account, nodes = config.accounts.queues[queue.name], self._node_set()
        rule, attempts = rule_for(config.policy, queue.name, gang), []
        for flavors in (each for each, needs in zip(options, checks, strict=True) if not needs):
            ruled = tuple(ruled_request(r, rule, asked) if rule else r for r in flavors.requests)
            whole = replace_fields(flavors, requests=ruled)
            scopes = self._scopes(nodes, ruled[0]) if ruled else [nodes]
            if over := self._over_limit(self._sizes(whole)[0]):
                return over
            fewest = [self._sized(whole, self._sizes(whole)[0])]
            attempt = SchedulingAttempt(
                gang, queue, account, fewest, scopes[-1], config.policy, False, self._now
            )
            attempts.append(attempt)
            self._wholes[whole.names, is_booked(whole)] = whole, scopes
        return attempts

    def _most(self, attempt: SchedulingAttempt) -> Grown | None:
        if (fewest := self._evaluator.plan(attempt)) is None:
            return None
        whole, scopes = self._wholes[fewest.flavors.names, is_booked(fewest.flavors)]
        larger = [count for count in self._sizes(whole)[1:] if not self._over_limit(count)]

        def plan_for(index: int) -> AdmissionPlan | None:
            options = [self._sized(whole, larger[index - 1])]
            return self._evaluator.plan(replace(attempt, options=options))

        plan = largest(len(larger), plan_for) or fewest
        for scope in () if plan.victims else scopes[:-1]:
            trusted = scope.without(self._state.node_health.suspect)
            if placed := place_gang(trusted, plan.flavors.requests):
                plan = AdmissionPlan(plan.flavors, placed)
                break
        return self._with(plan, attempt.node_set)

    def _over_limit(self, pods: int) -> Refusal | None:
        """The refusal, if so many more pods would take the gang's user beyond their limit."""
        gpus = pods * count_gpus(self._pod_set.requests)
        return self._state.history.over_limit(self._admitted.queue, self._gang.user, gpus)

    def _peers(self) -> list[str]:
        """The admitted pod sets that share its flavors and its domain: itself, and its group."""
        own, group = self._pod_set, self._pod_set.topology.group
        peers = (
            s for s in self._gang.pod_sets if s is own or (group and s.topology.group == group)
        )
        return [each.name for each in peers if each.name in self._parts]

    def _node_set(self) -> NodeSet:
        nodes, ledger = self._evaluator.node_set(self._gang, self._now), self._state.ledger
        if nodes.rules is None:
            return nodes
        staying = {
            name: np.bincount(
                np.array([ledger.columns[n] for n in place.nodes], int), None, len(ledger.nodes)
            )
            for name, (_, place) in self._parts.items()
        }
        return replace(nodes, rules=nodes.rules.beside(staying))

    def _short_layer(self, request: PodSetRequest) -> tuple[int, int] | None:
        """The narrowest layer whose last slice is short. That slice is filled first."""
        return next((each for each in request.shape.layers[::-1] if self._has % each[1]), None)

    def _sizes(self, whole: FlavorAssignment) -> list[int]:
        """The numbers of pods that could be added, the smallest first."""
        missing, step = self._pod_set.count - self._has, step_of(self._gang, self._pod_set)
        for request in whole.requests:
            if short := self._short_layer(request):
                return [min(missing, -self._has % short[1])]
            step = max([step, *(size for _, size in request.shape.layers)])
        return [*range(step, missing, step), missing]

    def _sized(self, whole: FlavorAssignment, count: int) -> FlavorAssignment:
        (part,) = whole.pod_sets
        request = whole.requests[0] if whole.requests else part.request
        shape, short = request.shape, self._short_layer(request)
        layers = tuple(each for each in shape.layers if not short or each[0] > short[0])
        required = short[0] if short else shape.required
        shape = replace(shape, count=count, layers=layers, required=required)
        shape = replace(shape, preferred=shape.preferred if shape.preferred > required else 0)
        request = replace(request, shape=shape, group=None)
        usage: Amounts = {}
        charged = request.pod.requests if part.counted is None else part.counted
        add_usage(usage, 0 if is_booked(whole) else count, charged, part.flavors)
        parts = (replace_fields(part, request=request),)
        return FlavorAssignment(parts, (request,) * len(whole.requests), usage, whole.names)

    def _scopes(self, nodes: NodeSet, request: PodSetRequest) -> list[NodeSet]:
        """From the racks that it has outward, as far as the domain that it must stay inside."""
        tree, columns = nodes.tree(request), self._state.ledger.columns
        bound = [name for each in self._peers() for name in self._parts[each][1].nodes]
        limit = request.shape.required if bound else 0
        if short := self._short_layer(request):
            limit, bound = short[0], list(self._nodes[-(self._has % short[1]) :])
        elif self._nodes and not limit:
            bound = list(self._nodes)
        near = (columns[name] for name in set(bound or self._admitted.admission.nodes))
        positions = [tree.positions[each] for each in near if each in tree.positions]

        def around(depth: int) -> NodeSet:
            owners = tree.owners[depth]
            return nodes.only(tree.columns[np.isin(owners, owners[positions])]) if depth else nodes

        return [around(depth) for depth in range(max(tree.rack_depth, limit), limit - 1, -1)]

    def _with(self, plan: AdmissionPlan, nodes: NodeSet) -> Grown:
        (part,) = plan.flavors.pod_sets
        request, name, admitted = part.request, self._pod_set.name, self._admitted
        added = nodes.rank_nodes(request, plan.placed.get(name, {}))
        count, alone = self._has + request.shape.count, is_quota_only(self._state.config, part)
        share = PodSetQuota(name, count, request.pod.requests, part.flavors, part.counted, alone)
        place = PodSetPlacement(self._nodes + added, part.topology, part.levels)
        parts = self._parts | {name: (share, place)}
        return Grown(Admission.of(admitted.queue, list(parts.values()), admitted.at), plan, added)
