"""The gangs that are made of pods, as the webhook and the pods' controllers would leave them."""

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from msgspec.structs import replace

from closeknit.apis import keys, kinds
from closeknit.apis.codec import naming
from closeknit.apis.core import Pod
from closeknit.apis.jobs import Deployment, LeaderWorkerSet, PodGang, PodGroup, ReplicaSet
from closeknit.apis.meta import Object, OwnerReference
from closeknit.apis.volcano import VolcanoJob, VolcanoPodGroup
from closeknit.apis.workload import PodSet
from closeknit.convert.state.allocations import AllocationIndex
from closeknit.convert.workloads.catalog import Catalog
from closeknit.convert.workloads.warnings import misplaced_requests
from closeknit.files.inventory import Inventory
from closeknit.jobs import adapter_for, membership, pod_owners, suspend
from closeknit.jobs.pod_group_index import PodGroupIndex
from closeknit.jobs.volcano import would_take
from closeknit.model.cautions import Concern
from closeknit.planner import volcano_objects

_MAX_PODS = 20_000


class Gathered(NamedTuple):
    """A gang that is made of pods, with those pods."""

    gang: PodGang
    source: Object
    """The object of the input that it comes from."""
    pods: list[Pod]


class PodGangs:
    """The builder of pod groups for a plan. It makes up the pods that do not exist yet."""

    def __init__(self, inventory: Inventory, catalog: Catalog) -> None:
        self.left_out: dict[str, str] = {}
        """Where to look for each object that is not a gang itself, by `namespace/name`."""
        self._inventory = inventory
        self._catalog = catalog
        allocations = AllocationIndex(catalog)
        for workload in inventory.of(kinds.WORKLOAD):
            allocations.put(workload)
        self._pod_groups = PodGroupIndex(allocations.of)
        self._creators: dict[str, Object] = {}
        self._pods: list[Pod] = []
        self._idle: list[tuple[Object, str, Concern]] = []
        self._with_pods = {each for pod in inventory.of(kinds.POD) for each in _owners_of(pod)}
        for kind in (*kinds.GROUP_OWNERS, kinds.DEPLOYMENT):
            for owner in inventory.of(kind):
                self._put_owner(owner)
        for replica_set in inventory.of(kinds.REPLICA_SET):
            self._put_replica_set(replica_set)

    def put_pod(self, pod: Pod) -> None:
        """A bound pod that was written by hand counts as released."""
        meta, group = pod.metadata, membership.group_of(pod)
        volcano_objects.note_pod(pod, self._inventory)
        if group and keys.GANG not in meta.labels and not membership.is_volcanos(pod):
            if not (pod.spec.node_name or pod.ended):
                pod = membership.gated(pod)
            elif not meta.uid:
                labels = meta.labels | {keys.GANG: group.uid}
                pod = replace(pod, metadata=replace(meta, labels=labels))
        self._pods.append(pod)
        self._pod_groups.put_pod(pod)

    def put_job(self, job: Object, has_pods: bool) -> None:
        """One that is not queued itself, and whose templates name a group."""
        adapter = adapter_for(job)
        if has_pods or adapter.suspended(job) or adapter.outcome(job):
            self._with_pods.add(_identity(job))
        self._make_pods(job, adapter.pod_sets(job))

    def settle(self) -> tuple[list[Gathered], list[Pod]]:
        """The gangs, and the pods that are in none."""
        gangs = self._pod_groups.settle().gangs
        homes: dict[str, list[Pod]] = {gang.metadata.uid: [] for gang in gangs} | {"": []}
        for pod in self._pods:
            homes[self._pod_groups.gang_uid(pod) or ""].append(pod)
        for owner, cause, concern in self._idle:
            meta = owner.metadata
            self.left_out.setdefault(meta.key, cause)
            whole = membership.Group(kinds.kind_of(owner), meta.namespace, meta.name)
            # A cluster has many such objects, but one written by hand is there for a reason.
            if not meta.uid and not self._pod_groups.pods(whole):
                self._inventory.note(f"{kinds.describe(owner)}: it {cause}", concern)
        for group in self._inventory.of(kinds.VOLCANO_POD_GROUP):
            meta = group.metadata
            whole = membership.Group(kinds.VOLCANO_POD_GROUP, meta.namespace, meta.name)
            own = self._pod_groups.pods(whole)
            if why := volcano_objects.note_group(group, own, self._inventory):
                self.left_out.setdefault(meta.key, why)
        gathered = [Gathered(gang, self._source(gang), homes[gang.metadata.uid]) for gang in gangs]
        return gathered, homes[""]

    def _source(self, gang: PodGang) -> Object:
        origin = gang.origin
        return (
            self._creators.get(origin.metadata.key, origin) if isinstance(origin, Pod) else origin
        )

    def _put_owner(self, owner: Object) -> None:
        meta = owner.metadata
        if isinstance(owner, VolcanoJob):
            owner = self._put_volcano_job(owner)
        elif isinstance(owner, VolcanoPodGroup):
            pass
        elif not isinstance(owner, pod_owners.PodOwner):
            own = isinstance(owner, PodGroup)
            link = f"the label {keys.COSCHEDULING}" if own else "spec.schedulingGroup"
            cause = f"has no pods that are queued through it, by {link}"
            self._idle.append((owner, cause, Concern.NO_EFFECT))
        elif meta.namespace not in keys.SYSTEM_NAMESPACES and not pod_owners.is_child(owner):
            owner = self._submitted(owner)
        if not isinstance(owner, Deployment):
            self._pod_groups.put_owner(owner)

    def _put_volcano_job(self, job: VolcanoJob) -> VolcanoJob:
        job, cause = volcano_objects.as_submitted(job, self._inventory, self._catalog)
        if cause:
            self.left_out[job.metadata.key] = cause
        elif not job.metadata.uid and _identity(job) not in self._with_pods:
            for pod in islice(volcano_objects.further_pods(job), _MAX_PODS):
                self.put_pod(pod)
        return job

    def _names_volcano(self, creator: Object, pod_sets: Sequence[PodSet]) -> bool:
        """Whether the webhook would take its pods as Volcano's."""
        by_namespace = self._catalog.takes_volcano(creator.metadata.namespace)
        return any(would_take(each.template, by_namespace) for each in pod_sets)

    def _put_replica_set(self, creator: ReplicaSet) -> None:
        """The webhook hands nothing down from it. A Deployment speaks for its own."""
        meta, template = creator.metadata, creator.spec.template
        if meta.owner or meta.namespace in keys.SYSTEM_NAMESPACES:
            return
        queued = membership.named_group(template) or keys.QUEUE in template.metadata.labels
        if queued or self._names_volcano(creator, pod_owners.pod_sets(creator)):
            self._make_pods(creator, pod_owners.pod_sets(creator))
        else:
            cause = f"is not queued: its template has no label {keys.QUEUE}"
            self._idle.append((creator, cause, Concern.NOT_QUEUED))

    def _submitted(self, owner: pod_owners.PodOwner) -> pod_owners.PodOwner:
        fresh = _identity(owner) not in self._with_pods
        owner = pod_owners.handed_down(owner) if fresh else owner
        pod_sets = pod_owners.pod_sets(owner)
        labelled = any(keys.QUEUE in each.template.metadata.labels for each in pod_sets)
        named = any(membership.named_group(each.template) for each in pod_sets)
        if named or (not labelled and self._names_volcano(owner, pod_sets)):
            copies = owner.spec.replicas if isinstance(owner, LeaderWorkerSet) else 1
            self._make_pods(owner, [replace(s, count=s.count * copies) for s in pod_sets])
        elif not labelled:
            cause = f"is not queued: it has no label {keys.QUEUE}"
            self._idle.append((owner, cause, Concern.NOT_QUEUED))
        elif isinstance(owner, Deployment):
            self._make_pods(owner, pod_sets)
        elif fresh:
            labels = pod_sets[0].template.metadata.labels
            queue = owner.metadata.labels.get(keys.QUEUE) or labels.get(keys.QUEUE, "")
            return suspend.annotated(suspend.in_queue(owner, queue), keys.STATE, keys.QUEUED)
        return owner

    def _make_pods(self, creator: Object, pod_sets: Sequence[PodSet]) -> None:
        """Those that its controller would make, unless the input has any."""
        meta, kind = creator.metadata, kinds.kind_of(creator)
        named = next(
            filter(None, (membership.named_group(each.template) for each in pod_sets)),
            None,
        )
        self.left_out[meta.key] = (
            f"is queued through its pods: ask about {named[1] if named else 'one of them'}"
        )
        for text in misplaced_requests(creator, (each.template for each in pod_sets)):
            self._inventory.note(f"{kinds.describe(creator)}: {text}")
        if _identity(creator) in self._with_pods or meta.deletion_timestamp:
            return
        if sum(each.count for each in pod_sets) > _MAX_PODS:
            note = f"{kinds.describe(creator)}: not planned, as it has over {_MAX_PODS} pods"
            self._inventory.note(note)
            return
        owner = OwnerReference(kind.api_version, kind.name, meta.name, meta.uid, True)
        with self._inventory.using(creator), naming(creator):
            for each in pod_sets:
                self._catalog.shape(meta.namespace, each.template.spec, "template.spec")
            templates = (each.template for each in pod_sets for _ in range(each.count))
            for index, template in enumerate(templates):
                made = replace(
                    template.metadata,
                    name=f"{meta.name}-{index}",
                    namespace=meta.namespace,
                    creation_timestamp=meta.creation_timestamp,
                    owner_references=(owner,),
                )
                while self._pod_groups.pod(made.key):
                    made = replace(made, name=f"{made.name}-{kind.name.lower()}")
                self._creators[made.key] = creator
                pod = volcano_objects.as_created(
                    Pod(metadata=made, spec=template.spec), self._catalog
                )
                self.put_pod(membership.gated(pod))


def _identity(creator: Object) -> tuple[str, str, str]:
    return creator.metadata.namespace, kinds.kind_name(creator), creator.metadata.name


def _owners_of(pod: Pod) -> Iterator[tuple[str, str, str]]:
    meta, owner = pod.metadata, pod.metadata.owner
    if name := meta.labels.get(pod_owners.SET_NAME):
        yield meta.namespace, kinds.LEADER_WORKER_SET.name, name
    if owner:
        yield meta.namespace, owner.kind, owner.name
    if owner and owner.kind == "ReplicaSet":
        yield meta.namespace, kinds.DEPLOYMENT.name, owner.name.rpartition("-")[0]
