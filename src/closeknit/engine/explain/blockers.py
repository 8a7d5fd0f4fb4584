"""Exactly what is in a waiting gang's way, and what protects it."""

from collections.abc import Iterator

import numpy as np

from closeknit.engine.admission.evaluator import Judge
from closeknit.engine.nodes.ledger import View
from closeknit.engine.nodes.node_fit import objection, selects
from closeknit.engine.nodes.occupancy import Running
from closeknit.engine.placement.best_domain import fit_at_best, towards_a_slice
from closeknit.engine.placement.request import Demand, capacities
from closeknit.engine.preemption.eligibility import Rights
from closeknit.engine.queueing.attempt import Bid
from closeknit.engine.quota.flavor_assigner import Option
from closeknit.model import Blocker, Node, QuotaShort, Verdict, count_gpus, format_amount
from closeknit.model.text import clock, listing, nodes_are

_NEAREST = 3
_MOST_DOMAINS = 12
_MOST_EACH = 24


class Blockers:
    def __init__(self, judge: Judge, bid: Bid, option: Option) -> None:
        self._judge, self._state, self._bid = judge, judge.state, bid
        self._rights = Rights(judge.state, bid, option, judge.holds.held_for(bid.gang.key))

    def of_quota(self, short: QuotaShort) -> list[Blocker]:
        """The gangs that use the quota: the queue's own, and those of queues that borrow it."""
        item, mine = (short.flavor, short.resource), self._bid.account
        accounts = self._state.config.accounts.queues
        users = [
            running
            for running in self._state.running.values()
            if item in running.usage
            and (theirs := accounts.get(running.queue))
            and theirs.branches(mine)
        ]
        users.sort(
            key=lambda r: (
                not (accounts[r.queue] is mine or accounts[r.queue].borrows([item])),
                -r.usage[item],
                r.gang.key,
            )
        )
        blockers = [Blocker("quota", short.queue, short.message())]
        for running in users[:_MOST_EACH]:
            amount = format_amount(short.resource, running.usage[item])
            blockers.append(self._job(running, f"uses {amount} {short.resource}"))
        return blockers

    def of_shape(self, demand: Demand) -> list[Blocker]:
        """What is in the way in the domains that come nearest to holding the gang."""
        ground, shape = self._bid.ground, demand.shape
        tree = ground.tree(demand)
        if not tree.size:
            return []
        depth = shape.required or (shape.layers[0][0] if shape.layers else tree.rack_depth)
        fit, empty = ground.fit(demand), fit_at_best(self._state.rooms, demand)
        now, most = capacities(tree, fit, shape)[depth], capacities(tree, empty, shape)[depth]
        if shape.required:
            # The best as the refusal names it, and then those that could hold the gang.
            order = np.lexsort((-tree.total(depth, fit), -now))
            rest = order[1:][np.argsort(most[order[1:]] < shape.count, kind="stable")]
            order = np.concatenate((order[:1], rest))[:_NEAREST]
        else:
            # It may span domains, so those that are nearly whole again matter, not the whole ones.
            order, _ = towards_a_slice(ground, demand, depth)
            gain = np.cumsum((most - now)[order])
            enough = int(np.searchsorted(gain, shape.count - int(now.sum()))) + 1
            order = order[: min(max(enough, _NEAREST), _MOST_DOMAINS)]
        return [
            blocker
            for domain in order.tolist()
            for blocker in self._in(demand, depth, domain)[:_MOST_EACH]
        ]

    def _in(self, demand: Demand, depth: int, domain: int) -> list[Blocker]:
        state, tree = self._state, self._bid.ground.tree(demand)
        where, span = tree.name(depth, domain) or None, tree.span(depth, domain)
        free = state.rooms.fit(demand.pod, View.NOW)[span].tolist()
        empty = state.rooms.fit(demand.pod, View.EMPTY)[span].tolist()
        blockers: list[Blocker] = []
        jobs: dict[Running, list[str]] = {}
        names = dict(zip(tree.columns[span].tolist(), tree.names[span], strict=True))
        for (column, name), now, most in zip(names.items(), free, empty, strict=True):
            node = state.ledger.nodes[column]
            if node is None or not selects(demand.pod.nodes, node):
                continue
            if reason := self._unfit(demand, node, fits=most > 0):
                blockers.append(Blocker("node", name, f"Node {name} is {reason}.", where, (name,)))
            elif now < most:
                for _, running in sorted(state.tenants.get(column, {}).items()):
                    jobs.setdefault(running, []).append(name)
                blockers += self._pods(demand, name, where)
        for running, nodes in jobs.items():
            blockers.append(self._job(running, f"has {listing(nodes, 3)}", where, tuple(nodes)))
        return [*self._kept(names, where), *blockers]

    def _unfit(self, demand: Demand, node: Node, *, fits: bool) -> str | None:
        health = self._state.doctor.health(node.name)
        if health.verdict is Verdict.FAULTY:
            return f"faulty: {'; '.join(health.evidence)}"
        if why := self._bid.gang.bad_nodes.get(node.name):
            return f"ruled out for this job: {why}"
        if fits:
            return None
        small = "too small for one pod"
        return objection(demand.pod.nodes, node) or "; ".join((small, *health.evidence))

    def _pods(self, demand: Demand, name: str, where: str | None) -> Iterator[Blocker]:
        state = self._state
        pods = [
            pod
            for _, pod in sorted(state.pods_on.get(name, {}).items())
            if not pod.verification and (state.is_leaving(pod) or pod.gang not in state.running)
        ]
        # Daemons are everywhere, and are named only where nothing else explains the lack of room.
        plain = not state.tenants.get(state.ledger.columns[name])
        with_gpus = [pod for pod in pods if count_gpus(pod.requests)]
        for pod in with_gpus or (pods if plain or not count_gpus(demand.pod.requests) else []):
            what = "has not ended yet" if state.is_leaving(pod) else "is not managed by closeknit"
            yield Blocker("pod", pod.key, f"Pod {pod.key} on {name} {what}.", where, (name,))

    def _kept(self, names: dict[int, str], where: str | None) -> Iterator[Blocker]:
        judge, bid = self._judge, self._bid
        kept = [
            ("hold", claim.gang.ref, claim.columns, f"for {claim.gang.ref}")
            for claim in sorted(judge.holds.binding(bid.gang, bid.now), key=lambda c: c.rank)
        ]
        kept += (
            (
                "maintenance",
                w.name,
                judge.windows.columns(w),
                f"for maintenance until {clock(w.end)}",
            )
            for w in judge.windows.barring(bid.gang, bid.now)
        )
        if (spares := bid.policy.spares) and not spares.lends_to(bid.gang.priority):
            kept.append(("spare", spares.level, judge.spare_columns().tolist(), "as spare"))
        for kind, name, columns, purpose in kept:
            if nodes := tuple(sorted(names[column] for column in columns if column in names)):
                text = f"{nodes_are(nodes, 3)} held {purpose}."
                yield Blocker(kind, name, text, where, nodes)

    def _job(
        self, running: Running, does: str, where: str | None = None, nodes: tuple[str, ...] = ()
    ) -> Blocker:
        gang, protection = running.gang, self._rights.protection(running)
        queue = f"ClusterQueue {running.queue}" if running.queue else "no queue"
        text = f"{gang.ref} ({queue}, priority {gang.priority}) {does}"
        if running.end is not None:
            text += f" until {clock(running.end)} at the latest"
        if protection:
            text += f". It may not be evicted: {protection}."
        else:
            text += ". It may be evicted, but no allowed set of evictions makes room."
        return Blocker("job", gang.ref, text, where, nodes, protection)
