"""Assigns a gang's pods to its ranks, and finds the ranks that it no longer needs."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence

from msgspec.structs import replace

from closeknit.apis.core import Pod
from closeknit.apis.meta import Object
from closeknit.apis.workload import RankIndexes
from closeknit.convert.state.pods import IndexedPod, live_pods, node_of
from closeknit.jobs import adapter_for
from closeknit.jobs.adapter import GATE, is_gated
from closeknit.model import Admission
from closeknit.model.gangs import Placed

NO_INDEX = -1


class Ranks:
    """The ranks of one pod set: each one's node, and the completion index that it serves."""

    def __init__(
        self,
        placed: Placed,
        completion_indexes: Sequence[int] | None,
        pods: Sequence[IndexedPod],
        expected: int,
        done: Callable[[int], bool],
        first: int | None = None,
        one_by_one: bool = False,
        reserved: int = 0,
    ) -> None:
        """`first` is how many of its pods are made before any of the gang runs, if not all."""
        self.quota, self.placement = placed
        self.nodes = list(self.placement.nodes)
        self.completion_indexes = list(
            range(len(self.nodes)) if completion_indexes is None else completion_indexes
        )
        # An elastic gang may have gained or lost ranks since they were noted.
        self.completion_indexes += [NO_INDEX] * (len(self.nodes) - len(self.completion_indexes))
        del self.completion_indexes[len(self.nodes) :]
        self.pods = pods
        self.expected = expected
        self._reserved = max(reserved, expected)
        self._done = done
        self._first = None if one_by_one else first
        begun = first is None or (len(pods) > first and not one_by_one)
        self.due = expected if begun else min(expected, max(first or 0, len(pods)))
        """How many pods there should be by now. The ranks of a later stage wait for it."""

    @property
    def complete(self) -> bool:
        """Whether every pod exists, with nothing but our gate to keep it from binding."""
        free = sum(set(pod.spec.scheduling_gates) <= {GATE} for _, pod in self.pods)
        return free >= self.due

    def start(self) -> None:
        """Give the ranks to the indexes that there are, lowest first."""
        indexes = sorted({index for index, _ in self.pods if index is not None})
        if indexes and self.due == self.expected:
            self.completion_indexes = (indexes + [NO_INDEX] * len(self.nodes))[: len(self.nodes)]

    def renumber(self) -> None:
        """Give each released pod's index to a rank on its node, unless a rank has moved."""
        released = [(index, node_of(pod)) for index, pod in self.pods if not is_gated(pod)]
        if Counter(node for _, node in released) - Counter(self.nodes):
            return
        ranks = list(zip(self.completion_indexes, self.nodes, strict=True))
        served, listed = set(released), set(ranks)
        indexes = {index for index, _ in released}
        free = defaultdict(list)
        for rank, (index, node) in enumerate(ranks):
            if (index, node) not in served:
                free[node].append(rank)
                self.completion_indexes[rank] = NO_INDEX if index in indexes else index
        for own, node in released:
            if (own, node) not in listed and free[node]:
                self.completion_indexes[free[node].pop(0)] = NO_INDEX if own is None else own

    def pins(self) -> list[tuple[Pod, str]]:
        """A node for each gated pod that a free slot can be found for."""
        released = sum(not is_gated(pod) for _, pod in self.pods)
        if released == self._first and not self.complete:
            return []
        vacant = dict.fromkeys(self._vacant())
        rank_of = {index: rank for rank, index in enumerate(self.completion_indexes)}
        spare = (rank for rank in list(vacant) if rank in vacant and self._is_spare(rank))
        pins = []
        for index, pod in self.pods:
            if not is_gated(pod):
                continue
            if index is None:
                rank = next(iter(vacant), None)
            elif (rank := rank_of.get(index)) is None and (rank := next(spare, None)) is not None:
                self.completion_indexes[rank], rank_of[index] = index, rank
            if rank is not None and rank in vacant:
                del vacant[rank]
                pins.append((pod, self.nodes[rank]))
        return pins

    def give_back(self) -> None:
        """Drop the slots beyond what the job can still use: finished ones, then the last."""
        surplus = len(self.nodes) - self._reserved
        if surplus <= 0:
            return
        vacant = self._vacant()
        finished = [rank for rank in range(len(self.nodes)) if self._is_spare(rank)]
        # The job may count an index as ended before its pod has gone. That rank is waited for.
        awaited = len(set(finished) - set(vacant))
        order = sorted(vacant, key=lambda rank: (not self._is_spare(rank), -rank))
        dropped = set(order[: max(surplus - awaited, min(surplus, len(finished) - awaited))])
        kept = [rank for rank in range(len(self.nodes)) if rank not in dropped]
        self.nodes = [self.nodes[rank] for rank in kept]
        self.completion_indexes = [self.completion_indexes[rank] for rank in kept]
        self.quota = replace(self.quota, count=len(kept))
        self.placement = replace(self.placement, nodes=tuple(self.nodes))

    def strays(self) -> list[Pod]:
        """Released pods whose ranks have moved to other nodes, or have been taken away."""
        node_for = dict(zip(self.completion_indexes, self.nodes, strict=True))
        room, strays = Counter(self.nodes), []
        for index, pod in sorted(self.pods, key=lambda each: each[0] not in node_for):
            if node := node_of(pod):
                moved = index is not None and node_for.get(index, node) != node
                if moved or not room[node]:
                    strays.append(pod)
                else:
                    room[node] -= 1
        return strays

    def _is_spare(self, rank: int) -> bool:
        return self.completion_indexes[rank] == NO_INDEX or self._done(
            self.completion_indexes[rank]
        )

    def _vacant(self) -> list[int]:
        """The ranks with no released pod. Pods without an index fill a node's first ranks."""
        released = [(index, pod) for index, pod in self.pods if not is_gated(pod)]
        completion_indexes = set(self.completion_indexes)
        served = {index for index, _ in released if index in completion_indexes}
        others = Counter(node_of(pod) for index, pod in released if index not in served)
        vacant = []
        for rank, node in enumerate(self.nodes):
            if self.completion_indexes[rank] in served:
                continue
            if others[node]:
                others[node] -= 1
            else:
                vacant.append(rank)
        return vacant


class UnplacedRanks(Ranks):
    """The ranks of a pod set on a quota-only flavor, which have no nodes and are only counted."""

    def pins(self) -> list[tuple[Pod, str]]:
        """The gated pods that its quota has room for, each with no node."""
        gated = [pod for _, pod in self.pods if is_gated(pod)]
        released = len(self.pods) - len(gated)
        if released == self._first and not self.complete:
            return []
        return [(pod, "") for pod in gated[: max(0, self.quota.count - released)]]

    def give_back(self) -> None:
        needed = max(self._reserved, sum(not is_gated(pod) for _, pod in self.pods))
        self.quota = replace(self.quota, count=min(self.quota.count, needed))

    def strays(self) -> list[Pod]:
        return []


def ranks_of(
    job: Object,
    pods: Iterable[Pod],
    admission: Admission,
    completion_indexes: Iterable[RankIndexes],
) -> list[Ranks]:
    adapter = adapter_for(job)
    expected, done = adapter.expected_pods(job), adapter.index_done(job)
    if adapter.scaling(job):  # Its further pods are not due until they have ranks.
        given = {each.pod_set: each.count for each in admission.quota.pod_sets}
        expected = {name: min(count, given.get(name, 0)) for name, count in expected.items()}
    noted = {each.name: each.indexes for each in completion_indexes}
    pods, reserved = list(pods), adapter.reserved_pods(job)
    if early := adapter.premature(job, pods):
        pods = [pod for pod in pods if pod not in early]
    live, first, singly = live_pods(job, pods), adapter.pods_at_first(job), adapter.one_by_one(job)
    ranks = [
        (UnplacedRanks if each[0].quota_only else Ranks)(
            each,
            noted.get(name),
            live.get(name, []),
            expected.get(name, 0),
            done,
            first.get(name),
            singly,
            reserved.get(name, 0),
        )
        for each in admission.placed
        for name in [each[0].pod_set]
    ]
    for pod_set in ranks if adapter.renumbers(job) else ():
        pod_set.renumber()
    return ranks


def written_indexes(ranks: Iterable[Ranks]) -> tuple[RankIndexes, ...]:
    return tuple(
        RankIndexes(each.quota.pod_set, tuple(each.completion_indexes))
        for each in ranks
        if each.completion_indexes != list(range(len(each.completion_indexes)))
    )
