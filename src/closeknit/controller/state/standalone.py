"""Workloads that stand alone. Their pods are another controller's, and are only counted here."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from msgspec.structs import replace

from closeknit.apis import keys
from closeknit.apis.core import Pod
from closeknit.apis.meta import Meta
from closeknit.controller.state.record import GangRecord
from closeknit.convert.state.pods import live_pods
from closeknit.model import Admission

_Tie = tuple[str, str]
"""A namespace, and a Workload's name or the UID of a custom resource that owns it."""


class StandalonePods:
    """Keeps `pods` current on the records that have no job, whichever of the two comes first."""

    def __init__(self) -> None:
        self._pods: dict[str, Pod] = {}
        self._tied: dict[_Tie, set[str]] = defaultdict(set)
        self._records: dict[_Tie, GangRecord] = {}
        self._ties: dict[GangRecord, list[_Tie]] = {}
        self._hosts: dict[str, GangRecord] = {}

    def put(self, pod: Pod) -> GangRecord | None:
        """Take a pod that no job's record claims. Returns the record that it counts under."""
        key, ties = pod.metadata.key, ties_of(pod)
        self.delete(key)
        for tie in ties:
            self._pods[key] = pod
            self._tied[tie].add(key)
        if host := next(filter(None, map(self._records.get, ties)), None):
            self._hosts[key], host.pods[key] = host, pod
        return host

    def delete(self, key: str) -> GangRecord | None:
        """Returns the record that it counted under."""
        for tie in ties_of(self._pods.pop(key)) if key in self._pods else ():
            self._tied[tie].discard(key)
            if not self._tied[tie]:
                del self._tied[tie]
        if host := self._hosts.pop(key, None):
            del host.pods[key]
        return host

    def add(self, record: GangRecord) -> list[Pod]:
        """Returns the pods that must now be put again."""
        meta = record.desired_workload.metadata
        self._ties[record] = ties = _ties(meta, meta.name)
        self._records |= dict.fromkeys(ties, record)
        return [self._pods[key] for tie in ties for key in self._tied.get(tie, ())]

    def remove(self, record: GangRecord) -> list[Pod]:
        """Returns the pods that must now be put again."""
        if record not in self._ties:
            return []
        for tie in self._ties.pop(record):
            if self._records.get(tie) is record:
                del self._records[tie]
        return list(record.pods.values())


def ties_of(pod: Pod) -> list[_Tie]:
    """Empty for a pod that could count under no Workload that stands alone."""
    return _ties(pod.metadata, pod.metadata.annotations.get(keys.WORKLOAD, ""))


def _ties(meta: Meta, workload: str) -> list[_Tie]:
    """Kubernetes' own kinds are left out, so that most pods of a cluster need not be kept."""
    owners = (each.uid for each in meta.owner_references if "." in each.api_version)
    return [(meta.namespace, each) for each in dict.fromkeys((workload, *owners)) if each]


def as_bound(record: GangRecord, admission: Admission) -> Admission:
    """The admission with its vacant ranks moved to where kube-scheduler has bound its pods.

    Vacant ranks that the Workload no longer asks for are given back.
    """
    live, parts = live_pods(record.desired_workload, record.pods.values()), []
    asked = {each.name: each.count for each in record.gang.pod_sets}
    for share, place in admission.placed:
        pods = [pod for _, pod in live.get(share.pod_set, ())]
        count = min(share.count, max(asked.get(share.pod_set, 0), len(pods)))
        bound = [pod.spec.node_name for pod in pods if pod.spec.node_name]
        nodes = () if share.quota_only else _covering(place.nodes, bound, count)
        parts.append((replace(share, count=count), replace(place, nodes=nodes)))
    return Admission.of(admission.quota.cluster_queue, parts, admission.quota.at)


def _covering(promised: Sequence[str], bound: Sequence[str], most: int) -> tuple[str, ...]:
    """The nodes of so many ranks: first those that have pods, and then the other promises."""
    homeless = Counter(bound)
    vacant: list[str] = []
    filled: list[str] = []
    for node in promised:
        homeless[node] -= 1
        (vacant if homeless[node] < 0 else filled).append(node)
    if not +homeless and len(promised) <= most:
        return tuple(promised)
    return (*filled, *sorted(homeless.elements()), *vacant)[:most]


def has_shrunk(record: GangRecord) -> bool:
    """Whether it asks for just the pods that were admitted, or for fewer of the same."""
    admitted = {each.name: each for each in record.decided}
    return all(
        (was := admitted.get(each.name))
        and each.count <= was.count
        and each == replace(was, count=each.count)
        for each in record.gang.pod_sets
    )


def has_grown(record: GangRecord) -> bool:
    admitted = {each.name: each.count for each in record.decided}
    return any(each.count > admitted.get(each.name, 0) for each in record.gang.pod_sets)
