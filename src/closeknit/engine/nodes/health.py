"""Node health: a verdict for each node, from its present and recent conditions."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from math import inf
from typing import NamedTuple

from closeknit.engine.nodes.ledger import Ledger
from closeknit.engine.nodes.outages import Outages
from closeknit.model import ConditionRule, Health, HealthPolicy, Node, Verdict, count_gpus
from closeknit.model.health import severity
from closeknit.model.text import clock

OUT_OF_SERVICE = "node.kubernetes.io/out-of-service"

_FAULTY_WHEN_TRUE = (
    "CloseknitFaulty",
    # node-problem-detector
    "KernelDeadlock",
    "ReadonlyFilesystem",
    # NVSentinel
    "SysLogsXIDError",
    "SysLogsSXIDError",
    "SysLogsGPUFallenOff",
    "GpuMemWatch",
    "GpuNvlinkWatch",
    "GpuPcieWatch",
    "GpuDriverWatch",
    "GpuNvswitchFatalWatch",
)
_SUSPECT_WHEN_TRUE = (
    "CloseknitSuspect",
    "CloseknitSlow",
    "FrequentKubeletRestart",
    "FrequentContainerdRestart",
    "GpuInforomWatch",
    "GpuPowerWatch",
    "GpuThermalWatch",
)
_USUAL_RULES = (
    *(ConditionRule(name) for name in _FAULTY_WHEN_TRUE),
    *(ConditionRule(name, verdict=Verdict.SUSPECT) for name in _SUSPECT_WHEN_TRUE),
)
_DEVICE_FAULT = re.compile("gpu|xid|nvidia|nvlink|nvswitch|dcgm|CloseknitFaulty", re.IGNORECASE)
"""Found in the name of a condition or a taint that is about GPUs or their links."""
_LINK_FAMILIES = ("ib.coreweave.cloud", "backend.coreweave.cloud")
_MACHINE_TYPE = "node.kubernetes.io/instance-type"
_MIN_FAULTY_CAP = 3
_HEALTHY = Health()
_NOTICED_WITHIN = 90.0
"""Kubernetes marks a node Unknown about 50 s after its last heartbeat, by default."""
_IN_AN_OUTAGE = "it is not Ready, but nor were most nodes, so the fault may be the control plane's"


class _Sign(NamedTuple):
    """Something wrong with a node. It makes the node suspect, and from `faulty_at` on, faulty."""

    text: str
    faulty_at: float = inf
    detected: bool = False
    """It comes from a detector, and detectors can go wrong everywhere at once."""
    name: str = ""
    """The condition's type or the taint's key."""


def _ready_since(node: Node) -> float | None:
    return next((each.since for each in node.conditions if each.type == "Ready"), None)


class NodeHealthTracker:
    """Keeps the verdict of every node, and knows when time alone will next change one."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._policy = HealthPolicy()
        self._rules = {rule.type: rule for rule in _USUAL_RULES}
        self._changed: set[str] = set()
        self._signs: dict[str, list[_Sign]] = {}
        self._unhealthy_since: dict[str, float] = {}
        self._recovered: dict[str, float] = {}
        self._fell: dict[str, tuple[float | None, float | None]] = {}
        """For a node that stopped being Ready: the time that it gave before, and when it fell."""
        self._last_raised: dict[str, dict[str, Verdict]] = defaultdict(dict)
        """By node and condition, the verdict that it gave when it last reported a problem."""
        self._gpus_by_type: dict[str, Counter[int]] = defaultdict(Counter)
        self._usual_gpus: dict[str, int] = {}
        self._outages = Outages()
        self._given_up: set[str] = set()
        """The nodes that are faulty for not being Ready."""
        self.unreachable: dict[str, float] = {}
        """The last heartbeat of each node that has stopped answering, other than in an outage."""
        self.next_change = inf
        self.verdicts: dict[str, Health] = {}
        """Only for nodes that are not healthy."""
        self.faulty: list[int] = []
        self.suspect: list[int] = []

    def health(self, name: str) -> Health:
        if self._ledger.node(name) is None:
            return Health(Verdict.FAULTY, ("its Node no longer exists",))
        return self.verdicts.get(name, _HEALTHY)

    def faulty_at(self, name: str, now: float) -> float | None:
        """When time alone will make a node faulty. None if it never will, or already has."""
        at = min((sign.faulty_at for sign in self._signs.get(name, ())), default=inf)
        return at if now < at < inf else None

    def node_changed(self, old: Node | None, new: Node | None) -> None:
        self._outages.node_changed(old, new)
        if old and (new is None or new.ready):
            self._fell.pop(old.name, None)
        elif old and old.ready:
            self._fell[old.name] = _ready_since(old), None
        for node, step in ((old, -1), (new, 1)):
            if node:
                self._changed.add(node.name)
                if machine := node.labels.get(_MACHINE_TYPE):
                    self._gpus_by_type[machine][count_gpus(node.allocatable)] += step

    def examine(self, policy: HealthPolicy, now: float) -> bool:
        """Returns whether any verdict changed."""
        if not self._changed and policy == self._policy and now < self.next_change:
            return False
        usual = {
            machine: max(counts, key=lambda gpus: (counts[gpus], gpus))
            for machine, counts in self._gpus_by_type.items()
        }
        if (policy, usual) != (self._policy, self._usual_gpus):
            self._policy, self._usual_gpus = policy, usual
            self._rules = {rule.type: rule for rule in (*_USUAL_RULES, *policy.conditions)}
            self._last_raised.clear()
            self._changed.update(self._ledger.columns)
        while self._changed:
            self._look_at(self._changed.pop(), now)
        self._time_unready_nodes(now)
        old, self.verdicts = self.verdicts, self._verdicts_at(now)
        columns = self._ledger.columns
        self.faulty, self.suspect = (
            [columns[name] for name, health in self.verdicts.items() if health.verdict is verdict]
            for verdict in (Verdict.FAULTY, Verdict.SUSPECT)
        )
        return old != self.verdicts

    def _look_at(self, name: str, now: float) -> None:
        node, before = self._ledger.node(name), self._signs.pop(name, [])
        since = self._unhealthy_since.pop(name, now)
        if node is None:
            self._recovered.pop(name, None)
            self._last_raised.pop(name, None)
        elif signs := list(self._signs_of(node, now)):
            self._signs[name], self._unhealthy_since[name] = signs, since
        else:
            # The conditions' own times carry the quiet period across a restart.
            watched = (c for c in node.conditions if self._watches(name, c.type))
            times = [c.since for c in watched if c.since is not None and c.since <= now]
            if any(sign.faulty_at < inf for sign in before):
                times.append(now)
            if times:
                self._recovered[name] = max(*times, self._recovered.get(name, -inf))

    def _watches(self, node: str, condition: str) -> bool:
        """Whether a change of the condition may be the end of a fault."""
        rule = self._rules.get(condition)
        verdict = self._last_raised.get(node, {}).get(condition, rule and rule.verdict)
        return verdict is Verdict.FAULTY

    def _unready_since(self, node: Node, now: float) -> float:
        """The condition's time, unless it has none or kept the one from when it was Ready."""
        before, seen = self._fell.get(node.name, (None, None))
        seen = now if seen is None else seen
        self._fell[node.name] = before, seen
        told = _ready_since(node)
        return seen if told is None or told == before else told

    def _time_unready_nodes(self, now: float) -> None:
        outages = self._outages
        since = {name: self._unready_since(node, now) for name, node in outages.unready.items()}
        deadlines = outages.deadlines(since, self._policy.unready_after, self._given_up, now)
        self._given_up = {name for name, at in deadlines.items() if at <= now}
        self.unreachable = {}
        for name, at in deadlines.items():
            spared = name in outages.affected and at > now
            self._signs[name][0] = _Sign(_IN_AN_OUTAGE if spared else "it is not Ready", at)
            for each in outages.unready[name].conditions:
                if (each.type, each.status) == ("Ready", "Unknown") and not spared:
                    # A kubelet renews its Lease every 10 s, but its conditions every 5 minutes.
                    reported = each.heartbeat if (each.heartbeat or inf) < since[name] else None
                    self.unreachable[name] = max(since[name] - _NOTICED_WITHIN, reported or -inf)

    def _signs_of(self, node: Node, now: float) -> Iterator[_Sign]:
        policy = self._policy
        if not node.ready:
            yield _Sign("it is not Ready")  # `_time_unready_nodes` says when that is a fault.
        for taint in node.taints:
            if taint.key == OUT_OF_SERVICE or taint.key in policy.taints:
                yield _Sign(f"it is tainted {taint}", -inf, taint.key != OUT_OF_SERVICE, taint.key)
        for condition in node.conditions:
            rule = self._rules.get(condition.type)
            if rule is None or rule.status != condition.status:
                continue
            # The policy's own rules are taken at their word.
            at_worst = Verdict.FAULTY if rule in policy.conditions else condition.at_worst
            verdict = min(rule.verdict, at_worst, key=severity)
            self._last_raised[node.name][condition.type] = verdict
            if verdict is not Verdict.HEALTHY:
                text = f"condition {condition.type} is {condition.status}"
                text += f" ({condition.message})" if condition.message else ""
                yield _Sign(text, -inf if verdict is Verdict.FAULTY else inf, True, rule.type)
        yield from self._shortfalls(node)

    def _shortfalls(self, node: Node) -> Iterator[_Sign]:
        gpus = count_gpus(node.allocatable)
        expected = max(
            node.installed_gpus, self._usual_gpus.get(node.labels.get(_MACHINE_TYPE, ""), 0)
        )
        partitioned = any("/mig-" in name and n for name, n in node.allocatable.items())
        if gpus < expected and not partitioned:
            yield _Sign(f"it offers {gpus} of its {expected} GPUs")
        for family in _LINK_FAMILIES:
            current = node.labels.get(f"{family}/speed.current")
            wanted = node.labels.get(f"{family}/speed.expected")
            if current and wanted and current != wanted:
                yield _Sign(f"its links run at {current}, not {wanted}")

    def _verdicts_at(self, now: float) -> dict[str, Health]:
        quiet = self._policy.quiet_period
        self._recovered = {name: at for name, at in self._recovered.items() if at + quiet > now}
        verdicts = {}
        for name, at in self._recovered.items():
            text = f"it failed lately, and is on trial until {clock(at + quiet)}"
            verdicts[name] = Health(Verdict.SUSPECT, (text,))
        cap = left = self._cap()
        # The oldest faults count first, so that a new fault never frees an old one.
        for name in sorted(self._signs, key=lambda name: (self._unhealthy_since[name], name)):
            signs = self._signs[name]
            evidence = tuple(sign.text for sign in signs)
            grave = [sign for sign in signs if sign.faulty_at <= now]
            if grave and all(sign.detected for sign in grave):
                left -= 1
                if left < 0:
                    grave = []
                    evidence += (f"it is not condemned, as health.maxCondemned is {cap}",)
            devices_only = bool(grave) and all(_DEVICE_FAULT.search(sign.name) for sign in grave)
            verdict = Verdict.FAULTY if grave else Verdict.SUSPECT
            verdicts[name] = Health(verdict, evidence, devices_only)
        times = [sign.faulty_at for signs in self._signs.values() for sign in signs]
        times += (at + quiet for at in self._recovered.values())
        self.next_change = min((time for time in times if time > now), default=inf)
        return verdicts

    def _cap(self) -> int:
        if self._policy.max_condemned is not None:
            return self._policy.max_condemned
        return max(_MIN_FAULTY_CAP, len(self._ledger.columns) // 10)
