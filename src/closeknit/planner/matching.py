"""Ties together each job, its Workload and its pods, so that nothing is counted twice."""

from dataclasses import dataclass, field
from typing import TypeAlias

from msgspec.structs import replace

from closeknit.apis import keys, kinds
from closeknit.apis.appwrapper import AppWrapper
from closeknit.apis.core import Job, Pod
from closeknit.apis.jobs import CronJob
from closeknit.apis.meta import Object
from closeknit.apis.scalars import to_seconds
from closeknit.apis.workload import Workload
from closeknit.convert.state.gangs import desired_workload
from closeknit.convert.state.workload_status import as_intended
from closeknit.convert.workloads import prebuilt
from closeknit.convert.workloads.catalog import Catalog
from closeknit.convert.workloads.warnings import misplaced_requests
from closeknit.convert.workloads.workloads import is_admitted, is_finished, opts_in
from closeknit.files.inventory import Inventory
from closeknit.jobs import adapter_for, adapters, on_its_own, parent_of, suspend
from closeknit.jobs.adapter import is_gated
from closeknit.jobs.appwrapper import wrapped_jobs
from closeknit.jobs.membership import follows_its_job, group_of, named_group
from closeknit.jobs.owner_tree import OwnerTree
from closeknit.jobs.volcano import would_take
from closeknit.planner.synthetic_pods import PodGangs
from closeknit.planner.volcano_objects import as_created

_Owner: TypeAlias = tuple[str, str, str]
"""Namespace, kind and name."""


@dataclass(eq=False)
class JobObjects:
    """A job, or a Workload, or both; and the pods that hold room for them."""

    subject: Object
    """The job, or else the Workload."""
    workload: Workload | None = None
    pods: list[Pod] = field(default_factory=list)
    source: Object | None = None
    """For a gang of pods, or a job yet to be made: the object of the input that it comes from."""

    awaits: str | None = None
    """Why it cannot yet take the prebuilt Workload that it names."""
    split: bool = False
    """Whether any of its pods runs in a gang of its own."""

    @property
    def job(self) -> Object | None:
        return None if self.subject is self.workload else self.subject

    @property
    def finished(self) -> bool:
        if self.subject.metadata.deletion_timestamp:
            return not (self.pods and self.workload and is_admitted(self.workload))
        if self.job and adapter_for(self.job).outcome(self.job):
            return True
        return self.workload is not None and is_finished(self.workload)

    def queued(self, catalog: Catalog) -> bool:
        """A `default` LocalQueue does not take in a job that a cluster was already running."""
        if self.workload:
            return True
        meta = self.subject.metadata
        predates = meta.generation and self.pods and keys.QUEUE not in meta.labels
        return not (predates or self.runs_apart) and opts_in(self.subject, catalog)

    @property
    def runs_apart(self) -> bool:
        """Whether it began before it was queued, and its pods, if any, are in other gangs."""
        job, meta = self.job, self.subject.metadata
        if not (job and meta.generation) or self.workload or keys.STATE in meta.annotations:
            return False
        return self.split or (not self.pods and adapter_for(job).has_begun(job))

    def current_workload(self, catalog: Catalog) -> Workload:
        """An admitted Workload is the record of what runs. Any other follows its job."""
        known = self.workload
        if known and (self.job is None or is_admitted(known)):
            return known
        desired = desired_workload(self.subject, known, catalog)
        queue = desired.spec.queue_name or (known.spec.queue_name if known else "")
        desired = replace(desired, spec=replace(desired.spec, queue_name=queue))
        return prebuilt.awaiting(desired, self.awaits) if self.awaits else desired


def match(
    inventory: Inventory, catalog: Catalog
) -> tuple[list[JobObjects], list[Pod], dict[str, str]]:
    """Each job's objects, the pods that belong to no job, and why other objects are left out."""
    index, pod_gangs = _Index(inventory, catalog), PodGangs(inventory, catalog)
    grouped = {each: False for each in index.jobs if _is_grouped(each, catalog)}
    strays: list[Pod] = []
    for pod in (as_created(each, catalog) for each in inventory.of(kinds.POD)):
        objects = index.job_of(pod)
        if objects and objects.job and _is_queued_singly(pod, objects):
            objects.split |= pod.holds_room
            objects = None
        if objects in grouped:
            grouped[objects], objects = True, None
        if objects is None:
            (pod_gangs.put_pod if group_of(pod) else strays.append)(pod)
        elif pod.holds_room:
            objects.pods.append(pod)
    for objects, has_pods in grouped.items():
        pod_gangs.put_job(objects.subject, has_pods)
    gathered, rest = pod_gangs.settle()
    jobs = [each for each in index.jobs if each not in grouped]
    for gang, source, pods in gathered:
        workload = index.of_pod_gangs.pop(gang.metadata.uid, None)
        jobs.append(JobObjects(gang, workload, [pod for pod in pods if pod.holds_room], source))
    jobs += (JobObjects(each, each) for each in index.of_pod_gangs.values())
    return _with_prebuilt(jobs, catalog), strays + rest, index.left_out | pod_gangs.left_out


def _with_prebuilt(jobs: list[JobObjects], catalog: Catalog) -> list[JobObjects]:
    """Give each new job the Workload that it names, which then no longer stands alone."""
    named = {each.workload.metadata.key: each for each in jobs if each.workload}
    taken = set()
    for objects in (each for each in jobs if not (each.workload or each.pods or each.finished)):
        job = objects.subject
        if (name := prebuilt.prebuilt_name(job)) and opts_in(job, catalog):
            host = named.get(key := f"{job.metadata.namespace}/{name}")
            objects.awaits = prebuilt.why_unusable(host.workload if host else None, job, catalog)
            if host and host.workload and not objects.awaits:
                objects.workload = prebuilt.taken_by(job, host.workload, catalog)
                named[key] = objects
                taken.add(host)
    return [each for each in jobs if each not in taken]


def _is_grouped(objects: JobObjects, catalog: Catalog) -> bool:
    """Whether it is a job that is queued only through its pods' group."""
    if objects.workload:
        return False
    templates = adapter_for(objects.subject).pod_sets(objects.subject)
    by_namespace = catalog.takes_volcano(objects.subject.metadata.namespace)
    named = any(named_group(s.template) or would_take(s.template, by_namespace) for s in templates)
    return named and not opts_in(objects.subject, catalog)


def _is_queued_singly(pod: Pod, objects: JobObjects) -> bool:
    """Whether it is in a gang by its own labels, although its job is of a kind that is queued."""
    job = objects.subject
    if kinds.kind_of(job) in kinds.QUEUED_WHOLE or (group := group_of(pod)) is None:
        return False
    if follows_its_job(pod):
        whole = objects.workload and not suspend.gates_its_pods(job)
        adopted = bool(job.metadata.generation) and group.kind == kinds.POD
        return not whole and (is_gated(pod) or adopted)
    return keys.GANG in pod.metadata.labels or is_gated(pod)


def _next_job(cron: CronJob) -> Job:
    """The Job that a CronJob would create. It has the CronJob's own name."""
    template, own = cron.spec.job_template, cron.metadata
    meta = replace(template.metadata, name=own.name, namespace=own.namespace)
    return Job(metadata=meta, spec=template.spec)


def _same(first: str, second: str) -> bool:
    """Uids agree where either is absent, as in files written by hand."""
    return not first or not second or first == second


def _claim(workload: Workload) -> tuple[bool, bool, float, str]:
    """Of a job's Workloads, the one with the highest claim is current."""
    created = to_seconds(workload.metadata.creation_timestamp) or 0
    return is_admitted(workload), not is_finished(workload), created, workload.metadata.name


class _Index:
    def __init__(self, inventory: Inventory, catalog: Catalog) -> None:
        self.jobs: list[JobObjects] = []
        self.of_pod_gangs: dict[str, Workload] = {}
        """By the gang's UID."""
        self._owners: dict[_Owner, tuple[str, JobObjects]] = {}
        self._workloads: dict[str, JobObjects] = {}
        for adapter in adapters():
            for job in inventory.of(adapter.kind):
                meta = job.metadata
                self.jobs.append(JobObjects(job))
                owner = (meta.namespace, adapter.kind.name, meta.name)
                self._owners[owner] = (meta.uid, self.jobs[-1])
        for workload in sorted(
            map(as_intended, inventory.of(kinds.WORKLOAD)), key=_claim, reverse=True
        ):
            self._add(workload)
        self._fold_children(catalog)
        self.left_out: dict[str, str] = {}
        for objects in list(self.jobs):
            if isinstance(objects.job, AppWrapper) and not objects.queued(catalog):
                self._add_wrapped(objects.job, catalog)
        for cron in inventory.of(kinds.CRON_JOB):
            self._add_cron_job(cron)
            for text in misplaced_requests(cron, [cron.spec.job_template.spec.template]):
                inventory.note(f"{kinds.describe(cron)}: {text}")

    def _add_wrapped(self, wrapper: AppWrapper, catalog: Catalog) -> None:
        """Its jobs that opt in by themselves, unless its operator has had time to make them."""
        for job in () if wrapper.metadata.uid or wrapper.spec.suspend else wrapped_jobs(wrapper):
            meta = job.metadata
            made = (meta.namespace, kinds.kind_name(job), meta.name) in self._owners
            if not made and opts_in(job, catalog):
                self.jobs.append(JobObjects(job, source=wrapper))

    def _add_cron_job(self, cron: CronJob) -> None:
        """One from a cluster is no submission: the Jobs that it has made speak for it."""
        meta = cron.metadata
        if meta.uid or cron.spec.suspend:
            self.left_out[meta.key] = "is a CronJob that is suspended, or already on the cluster"
            return
        job = _next_job(cron)
        if (meta.namespace, kinds.JOB.name, meta.name) in self._owners:
            job = replace(job, metadata=replace(job.metadata, name=f"{meta.name}-cronjob"))
        self.jobs.append(JobObjects(job, source=cron))

    def job_of(self, pod: Pod) -> JobObjects | None:
        meta = pod.metadata
        owners = [(kinds.POD.name, meta.name, meta.uid)]
        # Volcano's Job shares the name of its kind with the batch Job, and may share its own too.
        volcanos = kinds.VOLCANO_JOB.api_version
        owners += [
            (o.kind, o.name, o.uid) for o in meta.owner_references if o.api_version != volcanos
        ]
        for adapter in adapters():
            if found := adapter.owner_of(pod):
                owners.append((adapter.kind.name, *found))
        for owner in owners:
            if objects := self._find(meta.namespace, *owner):
                return objects
        workload = meta.annotations.get(keys.WORKLOAD) or meta.labels.get(keys.POD_GROUP)
        named = self._workloads.get(f"{meta.namespace}/{workload}")
        # The pod of any custom resource may name a Workload, which gives it no part in a job.
        custom = any("." in each.api_version for each in meta.owner_references)
        return None if named and named.job and custom and not parent_of(pod) else named

    def _find(self, namespace: str, kind: str, name: str, uid: str) -> JobObjects | None:
        known_uid, objects = self._owners.get((namespace, kind, name), ("", None))
        return objects if _same(uid, known_uid) else None

    def _add(self, workload: Workload) -> None:
        meta, owner = workload.metadata, workload.metadata.owner
        if keys.GANG in meta.annotations and keys.JOB_UID in meta.labels:
            self.of_pod_gangs.setdefault(meta.labels[keys.JOB_UID], workload)
            return
        objects = owner and self._find(meta.namespace, owner.kind, owner.name, owner.uid)
        ending = workload.condition("Finished")
        if ending and is_finished(workload) and ending.reason in ("OutOfSync", "OwnerNotFound"):
            return
        if objects and objects.workload is None:
            objects.workload = workload
        elif objects and objects.job and not is_admitted(workload):
            return
        else:
            objects = JobObjects(workload, workload)
            self.jobs.append(objects)
            for each in meta.owner_references:
                self._owners.setdefault((meta.namespace, each.kind, each.name), (each.uid, objects))
        self._workloads[meta.key] = objects

    def _fold_children(self, catalog: Catalog) -> None:
        """A job that another kind's operator made, as a JobSet's are, counts under its parent."""
        owner_tree = OwnerTree[JobObjects]()
        for objects in self.jobs:
            meta = objects.subject.metadata
            if objects.job and objects.workload:
                objects.subject = on_its_own(objects.subject)
            elif meta.owner and objects.workload is None:
                parent = self._find(
                    meta.namespace, meta.owner.kind, meta.owner.name, meta.owner.uid
                )
                if parent and (parent.workload or parent_of(objects.subject)):
                    owner_tree.link(objects, parent)
        self._owners = {key: (uid, owner_tree.top(f)) for key, (uid, f) in self._owners.items()}
        self.jobs = [each for each in self.jobs if owner_tree.parent(each) is None]
        for objects in self.jobs:
            if job := objects.job:
                below = [each.subject for each in owner_tree.descendants(objects)]
                objects.subject = adapter_for(job).resolved(job, below, catalog.training_runtimes)
