"""Where closeknit would have decided otherwise than Kueue, given the same cluster."""

from collections.abc import Collection, Iterator
from typing import Any, Literal, NamedTuple

from closeknit.files.inventory import Inventory
from closeknit.model import HOSTNAME
from closeknit.model.text import listing, short_level
from closeknit.planner.offline_cluster import OfflineCluster
from closeknit.planner.placement_summary import layout, whereabouts
from closeknit.planner.planning import Planning
from closeknit.planner.report import Entry


class Difference(NamedTuple):
    """One job that closeknit would have treated differently from Kueue."""

    workload: str
    job: str
    kind: Literal["WouldWait", "WouldPlace", "WouldSpare", "WouldStart", "WouldEvict"]
    message: str

    @property
    def lasts(self) -> bool:
        """Whether it is about something that Kueue has not done, and may yet do."""
        return self.kind in ("WouldStart", "WouldEvict")


class Comparison:
    """Kueue's latest decisions, each beside the one that closeknit would have made."""

    def __init__(
        self,
        inventory: Inventory,
        admitted: Collection[str],
        preempted: Collection[str],
        now: float,
    ) -> None:
        """Kueue has just done those things, which are undone so that closeknit can decide afresh.

        The inventory has the `preempted` Workloads as they were while they ran.
        """
        self._cluster = cluster = OfflineCluster(inventory, now)
        self._preempted = preempted
        self._placed: dict[str, dict[str, Any]] = {}
        for key in admitted:
            gang, admission = cluster.engine.gang(key), cluster.engine.admission(key)
            if gang and admission and not admission.reserved:
                self._placed[key] = layout(admission, cluster.engine)
                cluster.stop_pods(key)
                cluster.engine.remove_gang(key)  # Or it would be drawn back to the same nodes.
                cluster.engine.put_gang(gang)
        self._running = {key for key in cluster.jobs if cluster.engine.admission(key)}
        self._running -= {gang.key for gang in cluster.engine.reserved()}
        planning = Planning(cluster)
        plan = planning.plan()
        keys = {(gang.ref, gang.kind): key for key, gang in planning.gangs.items()}
        self._entries = {keys[entry.ref, entry.kind]: entry for entry in plan.workloads}
        self.warnings = plan.warnings
        self.decisions = len(self._placed) + len(self._running.intersection(preempted))
        """How many of Kueue's could be compared."""

    def differences(self) -> Iterator[Difference]:
        for key, entry in self._entries.items():
            if found := self._difference(key, entry):
                yield Difference(key, entry.ref, *found)

    def _difference(self, key: str, entry: Entry) -> tuple[Any, str] | None:
        job, runs = entry.ref, entry.state in ("running", "admitted")
        if theirs := self._placed.get(key):
            did = f"Kueue admitted {job} on {whereabouts(theirs)}."
            if not runs:
                return "WouldWait", f"{did} closeknit would keep it waiting: {entry.message}"
            if how := _unlike(theirs, entry):
                return "WouldPlace", f"{did} closeknit would use {how}: {entry.message}"
        elif key in self._running and key in self._preempted:
            if runs:
                others = [ref for each in self._entries.values() for ref in each.evicts]
                instead = f", and evict {listing(others)}" if others else ""
                return "WouldSpare", f"Kueue preempted {job}. closeknit would let it run{instead}."
        elif key in self._running:
            if not runs:
                return "WouldEvict", f"Kueue lets {job} run. closeknit would not: {entry.message}"
        elif runs and (why := self._kueues_reason(key)):
            return "WouldStart", f"Kueue keeps {job} waiting ({why}). closeknit: {entry.message}"
        return None

    def _kueues_reason(self, key: str) -> str | None:
        """None where Kueue is itself about to start it."""
        workload = self._cluster.jobs[key].workload
        if workload is None:
            return "it has no Workload"
        reserved = workload.condition("QuotaReserved")
        if reserved is None:
            return "it has not been judged"
        imminent = reserved.status == "True" or reserved.reason == "WaitingForPreemptedWorkloads"
        return None if imminent else reserved.message


def _unlike(theirs: dict[str, Any], ours: Entry) -> str:
    """Other nodes that are just as close together are no difference."""
    parts = []
    if theirs["flavors"] != ours.flavors:
        parts.append(f"flavor {listing(ours.flavors)}, not {listing(theirs['flavors'])}")
    if len(theirs["pods"]) == len(ours.pods):
        for level, count in theirs["spans"].items():
            if (mine := ours.spans.get(level, count)) != count:
                unit = "node" if level == HOSTNAME else short_level(level)
                parts.append(f"{mine} at the {unit} level, not {count}")
    return "; ".join(parts)
