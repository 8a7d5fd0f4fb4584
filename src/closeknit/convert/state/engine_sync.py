"""Keeps an engine current with configuration, nodes and pods, for `plan` and `serve` alike."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, TypeAlias

from msgspec.structs import replace

from closeknit import model
from closeknit.apis import kinds
from closeknit.apis.booking import Booking
from closeknit.apis.codec import ObjectError, naming
from closeknit.apis.core import Node, Pod
from closeknit.apis.kinds import Kind, kind_of
from closeknit.apis.kueue import ClusterQueue, Cohort, LocalQueue
from closeknit.apis.meta import Meta, Object
from closeknit.apis.salvage import check_whole
from closeknit.apis.scalars import FieldError
from closeknit.apis.storage_and_devices import ResourceSlice
from closeknit.convert.objects import admission_checks, queues
from closeknit.convert.objects.bookings import to_booking, to_stored_booking
from closeknit.convert.objects.numa_zones import to_zones
from closeknit.convert.objects.preemption_configs import to_preemption_config
from closeknit.convert.objects.scheduler_policy import to_policy
from closeknit.convert.objects.usage_history import to_queue_history
from closeknit.convert.workloads import nodes_and_pods
from closeknit.convert.workloads.catalog import Catalog
from closeknit.convert.workloads.unreadable import closed_node, greedy_pod, refusal_warning
from closeknit.convert.workloads.warnings import configuration_warnings
from closeknit.engine import Engine
from closeknit.model.cautions import Caution, texts
from closeknit.model.text import listing

_Key: TypeAlias = tuple[Kind[Object], str]

_CONVERTERS: dict[Kind[Object], Callable[[Any], Any]] = {
    kinds.NODE: nodes_and_pods.to_node,
    kinds.NAMESPACE: nodes_and_pods.to_namespace,
    kinds.BUDGET: nodes_and_pods.to_budget,
    kinds.TOPOLOGY: queues.to_topology,
    kinds.FLAVOR: queues.to_flavor,
    kinds.COHORT: queues.to_cohort,
    kinds.CLUSTER_QUEUE: queues.to_cluster_queue,
    kinds.LOCAL_QUEUE: queues.to_local_queue,
    kinds.PREEMPTION_CONFIG: to_preemption_config,
    kinds.ADMISSION_CHECK: admission_checks.to_admission_check,
    kinds.PROVISIONING_CONFIG: admission_checks.to_provisioning_config,
    kinds.POLICY: to_policy,
    kinds.BOOKING: to_booking,
    kinds.ZONES: to_zones,
}


class EngineSync:
    """The informer handlers that convert objects and put them into an engine.

    An object that is refused leaves its last good value in force, so nothing running is hurt.
    An unreadable node or pod has a stand-in, which frees no room.
    """

    def __init__(self, engine: Engine) -> None:
        self.engine = engine
        self.catalog = Catalog()
        self._values: dict[_Key, Any] = {}
        self._warnings: dict[_Key, list[Caution]] = {}
        self._errors: dict[_Key, ObjectError] = {}
        self._cyclic: dict[str, Cohort] = {}
        self._pods: dict[str, model.BoundPod] = {}
        self._bare_nodes: dict[str, model.Node] = {}
        """Without the devices of their ResourceSlices."""
        self._claimants: dict[str, tuple[Pod, str | None, float]] = {}
        self._unreadable: dict[str, tuple[Pod, str | None, float]] = {}
        """The pods whose stand-ins depend on their nodes."""
        self._by_hostname: dict[str, str] = {}

    def put(self, obj: Object) -> None:
        """Any kind in `kinds.CONFIGURATION`. Raises ObjectError, having called `refuse`."""
        kind = kind_of(obj)
        key = (kind, obj.metadata.key)
        if isinstance(obj, ClusterQueue):
            # Even a queue that is refused keeps its past. An unreadable past is only a warning.
            with suppress(FieldError):
                if history := to_queue_history(obj):
                    self.engine.put(history)
        try:
            with naming(obj), self._following_devices(*key, obj):
                check_whole(obj)
                self.catalog.put(obj)
                if convert := _CONVERTERS.get(kind):
                    value = convert(obj)
                    if isinstance(obj, Cohort):
                        self._check_cycle(obj)
                    self._set(key, value)
                if isinstance(obj, LocalQueue) and (stored := queues.to_stored_usage(obj)):
                    self.engine.put(stored)
                if isinstance(obj, Booking) and (promise := to_stored_booking(obj)):
                    self.engine.put(promise)
        except ObjectError as error:
            self.refuse(error, obj)
            raise
        self._errors.pop(key, None)
        self._warnings.pop(key, None)
        if warnings := configuration_warnings(obj):
            self._warnings[key] = warnings
        if kind == kinds.COHORT:
            self._retry_cohorts()

    def refuse(self, error: ObjectError, obj: Object | None = None) -> None:
        """Note an object that cannot be decoded or converted. A ClusterQueue stops admitting."""
        key = (error.kind, error.key)
        self._errors[key] = error
        if error.kind == kinds.CLUSTER_QUEUE:
            last = self._values.get(key) or model.ClusterQueue(error.name)
            self._set(key, replace(last, problem=error.problem))
        elif error.kind == kinds.PREEMPTION_CONFIG:
            self._set(key, model.PreemptionConfig(error.name, defragments=False))
        elif isinstance(obj, Booking) and key not in self._values:
            if promise := to_stored_booking(obj):  # After a restart, that is its last good value.
                self._set(key, promise.terms)
                self.engine.put(promise)
        elif error.kind == kinds.NODE:
            node = obj if isinstance(obj, Node) else Node(metadata=Meta(error.name))
            self._set(key, closed_node(node, error.problem, self._bare_nodes.get(error.name)))

    def delete(self, kind: Kind[Object], namespace: str, name: str) -> None:
        key = (kind, f"{namespace}/{name}" if namespace else name)
        with self._following_devices(*key, None):
            self.catalog.delete(kind, namespace, name)
        if kind == kinds.NODE:
            self._bare_nodes.pop(name, None)
        self._errors.pop(key, None)
        self._warnings.pop(key, None)
        if (value := self._values.pop(key, None)) is not None:
            self.engine.remove(value)
            self._forget_hostname(value)
        if kind == kinds.COHORT:
            self._cyclic.pop(name, None)
            self._retry_cohorts()

    def put_pod(self, pod: Pod, gang: str | None, now: float) -> model.BoundPod | None:
        """Any pod, bound or not. Put a deleted one again after `cluster.STUCK_AFTER`.

        One that cannot be read is charged all the same, and `error` then says what is wrong.
        """
        if not pod.holds_room:
            self.delete_pod(pod.metadata.key)
            return None
        self._forget_unreadable(pod.metadata.key)
        try:
            with naming(pod):
                check_whole(pod)
                bound = nodes_and_pods.to_bound_pod(pod, gang, self.catalog, now)
        except ObjectError as error:
            node = self.value(kinds.NODE, pod.spec.node_name)
            bound = replace(greedy_pod(pod, gang, self.catalog, now, node), problem=error.problem)
            self._errors[kinds.POD, bound.key] = error
            self._unreadable[bound.key] = pod, gang, now
        if self.catalog.attachments.holds_claims(pod):
            self._claimants[bound.key] = pod, gang, now
        self.put_bound_pod(bound)
        return bound

    def put_bound_pod(self, pod: model.BoundPod) -> None:
        """A pod that has already been converted."""
        self._pods[pod.key] = pod
        self.engine.put(pod)

    def delete_pod(self, key: str) -> None:
        self._claimants.pop(key, None)
        self._forget_unreadable(key)
        if bound := self._pods.pop(key, None):
            self.engine.remove(bound)

    def value(self, kind: Kind[Object], key: str) -> Any:
        """The model's value that is in force for an object, or None."""
        return self._values.get((kind, key))

    def error(self, kind: Kind[Object], key: str) -> ObjectError | None:
        """Why the object's latest version was refused."""
        return self._errors.get((kind, key))

    def node_named(self, hostname: str) -> str:
        """The name of the node with that hostname label."""
        return self._by_hostname.get(hostname, hostname)

    def topology_of(self, flavors: Iterable[str]) -> str | None:
        """The topology of the first of these flavors that has one."""
        found = filter(None, map(self.engine.flavor, flavors))
        return next((flavor.topology for flavor in found if flavor.topology), None)

    def is_quota_only(self, flavors: Collection[str]) -> bool:
        """Whether pods with these flavors are left to kube-scheduler."""
        found = filter(None, map(self.engine.flavor, flavors))
        return any(flavor.quota_only for flavor in found) and not self.topology_of(flavors)

    def warnings(self) -> list[str]:
        return texts(self.cautions())

    def cautions(self) -> list[Caution]:
        """About the objects themselves. The engine has its own, about how they fit together."""
        alike = defaultdict(list)
        for (kind, key), warnings in self._warnings.items():
            for warning in warnings:
                alike[kind.name, warning].append(key)
        return sorted(
            [each.about(f"{kind} {listing(sorted(keys))}") for (kind, each), keys in alike.items()]
            + list(map(refusal_warning, self._errors.values()))
        )

    def _forget_unreadable(self, pod: str) -> None:
        if self._unreadable.pop(pod, None):
            del self._errors[kinds.POD, pod]

    @contextmanager
    def _following_devices(
        self, kind: Kind[Object], key: str, obj: Object | None
    ) -> Iterator[None]:
        """Put again the nodes and pods whose devices a change bears on."""
        attachments = self.catalog.attachments
        holder, served = attachments.holder(key), attachments.slices.extended.get(key)
        yield
        if kind == kinds.CLAIM:
            for pod in {holder, attachments.holder(key)} & self._claimants.keys():
                self.put_pod(*self._claimants[pod or ""])
        elif kind == kinds.SLICE:
            self._set_slice(key, obj if isinstance(obj, ResourceSlice) else None)
        elif served != attachments.slices.extended.get(key):
            for name, node in list(self._bare_nodes.items()):
                self._set((kinds.NODE, name), node)

    def _set_slice(self, name: str, obj: ResourceSlice | None) -> None:
        slices = self.catalog.attachments.slices
        before = slices.drivers()
        nodes = slices.set(name, obj) & self._bare_nodes.keys()
        if before != slices.drivers():
            self.catalog.version += 1
            nodes = set(self._bare_nodes)
        for node in nodes:
            self._set((kinds.NODE, node), self._bare_nodes[node])

    def _set(self, key: _Key, value: Any) -> None:
        if isinstance(value, model.Node):
            self._bare_nodes[value.name] = value
            value = self.catalog.attachments.slices.equip(value)
        self._forget_hostname(self._values.get(key))
        self._values[key] = value
        self.engine.put(value)
        if isinstance(value, model.Node):
            hostname = value.labels.get(model.HOSTNAME, value.name)
            if hostname != value.name:
                self._by_hostname[hostname] = value.name
            for pod, gang, now in list(self._unreadable.values()):
                if pod.spec.node_name == value.name:
                    self.put_pod(pod, gang, now)

    def _forget_hostname(self, value: object) -> None:
        if isinstance(value, model.Node):
            hostname = value.labels.get(model.HOSTNAME, "")
            if self._by_hostname.get(hostname) == value.name:
                del self._by_hostname[hostname]

    def _check_cycle(self, cohort: Cohort) -> None:
        name = cohort.metadata.name
        self._cyclic.pop(name, None)
        path, parent = [name], cohort.spec.parent_name
        while parent:
            path.append(parent)
            if parent == name:
                self._cyclic[name] = cohort
                raise FieldError("spec.parentName", f"it makes a cycle: {' -> '.join(path)}")
            above = self.value(kinds.COHORT, parent)
            parent = above.parent if above else ""

    def _retry_cohorts(self) -> None:
        """A cycle can be broken by an edit to any cohort in it."""
        for cohort in list(self._cyclic.values()):
            try:
                self._check_cycle(cohort)
            except FieldError:
                continue
            self.put(cohort)
            return
