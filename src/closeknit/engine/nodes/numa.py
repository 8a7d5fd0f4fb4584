"""NUMA awareness: which pods a kubelet would refuse, and where a pod's GPUs can be close.

Reports of NUMA zones lag behind. Pods that a report's totals cannot account for are first
run through a model of the kubelet's policy.
"""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from closeknit.engine.nodes.ledger import GPUS, Ints, View
from closeknit.engine.nodes.occupancy import Occupancy
from closeknit.engine.nodes.topology_manager import admits
from closeknit.model import FrozenMap, Node, Resources, count_gpus
from closeknit.model.pod_constraints import Aligned, Alignment
from closeknit.model.values import is_gpu

_GROUP_LABELS = ("closeknit.dev/nvlink-group-size", "closeknit.dev/gpus-per-numa-zone")


class _AlignedPod(NamedTuple):
    aligned: Aligned
    stays: bool
    fresh: bool = False
    """Known not to be in the report."""


def _gpus_of(requests: Resources) -> Aligned:
    return (FrozenMap({name: amount for name, amount in requests.items() if is_gpu(name)}),)


class Numa:
    """Narrows the pods that fit on each node, by its NUMA zones and NVLink groups."""

    def __init__(self, state: Occupancy) -> None:
        self._state, self._ledger = state, state.ledger
        self.reports: dict[str, Alignment] = {}
        self._groups: dict[int, list[int]] = {}
        """For each column, the sizes of the groups that its labels put its GPUs in."""
        self._supposed: list[tuple[Aligned, Ints]] = []

    @property
    def informed(self) -> bool:
        return bool(self.reports or self._groups)

    def set_node(self, column: int, node: Node | None) -> None:
        texts = [node.labels.get(label, "") for label in _GROUP_LABELS] if node else []
        self._groups.pop(column, None)
        if sizes := [int(text) for text in texts if text.isdecimal() and int(text)]:
            self._groups[column] = sizes

    def set_report(self, name: str, report: Alignment | None) -> bool:
        if self.reports.get(name) == report:
            return False
        self.reports.pop(name, None)
        if report:
            self.reports[name] = report
        if name in self._ledger.columns:
            self._ledger.touch([self._ledger.columns[name]])
        return True

    @contextmanager
    def supposing(self, aligned: Aligned, pods: Ints) -> Iterator[None]:
        """Count some pods by column. Enter it along with the ledger's `taking`."""
        self._supposed.append((aligned, pods))
        try:
            yield
        finally:
            self._supposed.pop()

    def admitted(self, aligned: Aligned, view: View, columns: Ints, fit: Ints) -> Ints:
        """Of the pods that fit each column, those that its kubelet would admit."""
        fit = fit.copy()
        for at in np.flatnonzero(fit).tolist():
            column = int(columns[at])
            if (report := self._report(column)) and report.strict:
                fit[at] = admits(report, *self._lag(column, report, view), aligned, int(fit[at]))
        return fit

    def close(self, requests: Resources, view: View, columns: Ints, fit: Ints) -> Ints:
        """Of the pods that fit each column, those whose GPUs can share a zone and a group."""
        fit, gpus = fit.copy(), count_gpus(requests)
        free = self._ledger.spare(view, np.array([GPUS]), columns)[0].tolist()
        for at in np.flatnonzero(fit).tolist():
            column = int(columns[at])
            for size in self._groups.get(column, ()):
                # Which GPUs are free is not known, so each group is taken to waste what it can.
                groups = -(-int(self._ledger.allocatable[GPUS, column]) // size)
                sure = (free[at] - groups * (gpus - 1) + gpus - 1) // gpus
                whole = groups * (size // gpus) - (groups * size - free[at])
                fit[at] = min(fit[at], max(sure, whole, 0) if gpus <= size else 0)
            report = self._report(column)
            if report and any(count_gpus(zone.allocatable) for zone in report.zones):
                single = replace(report, policy="single-numa-node")
                lag = self._lag(column, report, view)
                fit[at] = admits(single, *lag, _gpus_of(requests), int(fit[at]))
        return fit

    def _report(self, column: int) -> Alignment | None:
        node = self._ledger.nodes[column]
        return self.reports.get(node.name) if node else None

    def _lag(
        self, column: int, report: Alignment, view: View
    ) -> tuple[tuple[Aligned, ...] | None, tuple[Aligned, ...]]:
        """The pods that the report has and the view has not, and the other way round."""
        gone: list[Aligned] = []
        coming = [aligned for aligned, pods in self._supposed for _ in range(pods[column])]
        if view is View.EMPTY:
            return None, tuple(coming)
        used: Counter[str] = Counter()
        for zone in report.zones:
            used.update({n: a - zone.available.get(n, 0) for n, a in zone.allocatable.items()})
        for each in self._aligned_pods(column, view):
            taken = sum(map(Counter, each.aligned), Counter[str]())
            if not each.fresh and all(taken[name] <= amount for name, amount in used.items()):
                used.subtract({name: taken[name] for name in used})
                gone += [each.aligned] * (not each.stays)
            elif each.stays:
                coming.append(each.aligned)
        return tuple(gone), tuple(coming)

    def _aligned_pods(self, column: int, view: View) -> Iterator[_AlignedPod]:
        """Oldest first, as far as is known."""
        state, node = self._state, self._ledger.nodes[column]
        name = node.name if node else ""
        pods = state.pods_on.get(name, {}).values()
        for pod in pods:
            leaving = state.is_leaving(pod)
            if count_gpus(pod.requests) and (leaving or pod.gang not in state.admitted):
                stays = view in (View.CURRENT, View.ALL_PODS) if leaving else not pod.verification
                yield _AlignedPod(_gpus_of(pod.requests), stays)
        for admitted in sorted(state.gangs_on.get(column, {}).values(), key=lambda g: g.at):
            asks = {each.name: each.aligned for each in admitted.gang.pod_sets}
            stays = not admitted.gone and view is not View.UNMANAGED_ONLY
            # Every GPU in a report is accounted for, but its CPUs may be anybody's.
            by_gpus = GPUS in admitted.load[column]
            fresh = not by_gpus and all(pod.gang != admitted.gang.key for pod in pods)
            for share, place in admitted.admission.placed:
                rank = _AlignedPod(asks.get(share.pod_set, ()), stays, fresh)
                yield from [rank] * place.nodes.count(name)
