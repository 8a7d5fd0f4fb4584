"""Keeps the gangs of pod groups current, as pods and group owners come and go."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from closeknit.apis import kinds
from closeknit.apis.core import Pod
from closeknit.apis.jobs import PodGang
from closeknit.apis.meta import Object
from closeknit.apis.volcano import VolcanoJob, VolcanoPodGroup
from closeknit.jobs import pod_owners, volcano_group_gangs, volcano_job_gangs
from closeknit.jobs.membership import Group, group_of
from closeknit.jobs.pod_group_builder import declared, form, has_sibling, has_succeeded
from closeknit.jobs.scaling import Allocations


@dataclass
class Changes:
    """What has changed in the pod groups since the index was last settled."""

    gangs: list[PodGang] = field(default_factory=list)
    """The gangs that are new or different."""
    gone: list[str] = field(default_factory=list)
    """The UIDs of the gangs that no longer exist."""
    moved: list[Pod] = field(default_factory=list)
    """Pods that are now in another gang, or in none."""
    groups: list[Group] = field(default_factory=list)


class PodGroupIndex:
    """An index of pod groups, which rebuilds the gangs of those that have changed.

    A group owner is the object that groups pods: a PodGroup, StatefulSet, LeaderWorkerSet or
    Volcano Job.
    """

    def __init__(self, allocations: Callable[[Group], Allocations]) -> None:
        self._allocations = allocations
        self._owners: dict[Group, Object] = {}
        self.ownerless: set[Group] = set()
        """Groups whose owner was deleted. Their gated pods wait until `orphan` is called."""
        self._orphaned: set[Group] = set()
        self._pods: dict[Group, dict[str, Pod]] = defaultdict(dict)
        self._groups: dict[str, Group] = {}
        """By the key of each pod that exists. A deleted pod that succeeded still counts."""
        self._parts: dict[Group, set[Group]] = defaultdict(set)
        self._gangs: dict[Group, dict[str, PodGang]] = {}
        self._gang_uids: dict[str, str] = {}
        self._stale: dict[Group, None] = {}

    @property
    def stale(self) -> bool:
        return bool(self._stale)

    def owner(self, group: Group) -> Object | None:
        return self._owners.get(group.whole)

    def pods(self, group: Group) -> list[Pod]:
        return list(self._pods.get(group, {}).values())

    def pod(self, key: str) -> Pod | None:
        return self._pods[self._groups[key]][key] if key in self._groups else None

    def gang_uid(self, pod: Pod) -> str | None:
        """The UID of its gang, as of the last `settle`."""
        return self._gang_uids.get(pod.metadata.key)

    def put_owner(self, owner: Object) -> None:
        meta = owner.metadata
        whole = Group(kinds.kind_of(owner), meta.namespace, meta.name)
        if meta.deletion_timestamp:
            self.delete_owner(whole)
        elif not (isinstance(owner, pod_owners.GangOwner) and pod_owners.is_child(owner)):
            self._owners[whole] = owner
            self.ownerless.discard(whole)
            self._orphaned.discard(whole)
            self._touch([whole, *self._parts.get(whole, ()), *declared(owner)])

    def delete_owner(self, whole: Group) -> None:
        if self._owners.pop(whole, None):
            self.ownerless.add(whole)
            self._touch([whole, *self._parts.get(whole, ())])

    def orphan(self, whole: Group) -> None:
        self.ownerless.discard(whole)
        if whole in self._parts:
            self._orphaned.add(whole)
            self._touch(self._parts[whole])

    def put_pod(self, pod: Pod) -> None:
        key, group = pod.metadata.key, group_of(pod)
        known = self.pod(key)
        same = known is not None and known.metadata.uid == pod.metadata.uid
        if known and same and has_succeeded(known):
            return
        if known and (self._groups[key] != group or not same):
            self.delete_pod(key)
        if group and not same and self._starts_afresh(pod, group):
            self.ownerless.discard(group)
            self._orphaned.discard(group)
        if group:
            self._groups[key], self._pods[group][key] = group, pod
            self._touch([group])

    def delete_pod(self, key: str) -> None:
        if (group := self._groups.pop(key, None)) is None:
            return
        self._gang_uids.pop(key, None)
        pods = self._pods[group]
        if not has_succeeded(pods[key]):
            del pods[key]
        if not any(self._groups.get(each) == group for each in pods):
            del self._pods[group]
        self._touch([group])

    def reallocate(self, group: Group) -> None:
        """Note that one of its gangs has been admitted or evicted, or has given back ranks."""
        self._touch([group])

    def settle(self) -> Changes:
        """Rebuild the gangs of the changed groups, and return what differs from the last call."""
        changes = Changes(groups=list(self._stale))
        self._stale.clear()
        before: dict[str, PodGang] = {}
        after: dict[str, PodGang] = {}
        for group in changes.groups:
            before |= self._gangs.pop(group, {})
            after |= self._regroup(group, changes)
        changes.gone = [uid for uid in before if uid not in after]
        changes.gangs = [gang for uid, gang in after.items() if before.get(uid) != gang]
        return changes

    def _starts_afresh(self, pod: Pod, group: Group) -> bool:
        """Whether a new pod uses the name of a deleted PodGroup, and should await its return."""
        deleted = group in self.ownerless or group in self._orphaned
        own = group.kind in (kinds.POD_GROUP, kinds.NATIVE_POD_GROUP, kinds.VOLCANO_POD_GROUP)
        return deleted and own and not has_sibling(pod, self.pods(group))

    def _touch(self, groups: Iterable[Group]) -> None:
        self._stale |= dict.fromkeys(groups)

    def _regroup(self, group: Group, changes: Changes) -> dict[str, PodGang]:
        pods, whole = self.pods(group), group.whole
        orphans, allocations = whole in self._orphaned, self._allocations(group)
        match owner := self.owner(group):
            case VolcanoJob():
                formed = list(volcano_job_gangs.form(group, owner, pods, allocations))
            case VolcanoPodGroup():
                formed = list(volcano_group_gangs.form(group, owner, pods))
            case _:
                formed = list(form(group, owner, pods, orphans, allocations))
        gang_uids = {pod.metadata.key: gang.metadata.uid for gang, own in formed for pod in own}
        for pod in pods:
            key, uid = pod.metadata.key, gang_uids.get(pod.metadata.key, "")
            if self._groups.get(key) == group and self._gang_uids.get(key, "") != uid:
                self._gang_uids[key] = uid
                changes.moved.append(pod)
        gangs = {gang.metadata.uid: gang for gang, _ in formed}
        if pods or gangs:
            self._gangs[group] = gangs
            self._parts[whole].add(group)
        elif parts := self._parts.get(whole):
            parts.discard(group)
            if not parts:
                del self._parts[whole]
                self._orphaned.discard(whole)
        return gangs
