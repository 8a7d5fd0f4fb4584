"""The objects that give a job its priority, its requests and its queue."""

from closeknit.manifests import kinds, names
from closeknit.manifests.requests import Amounts, default_requests, template_requests
from closeknit.manifests.scalars import thousandths
from closeknit.manifests.selectors import to_node_filter
from closeknit.manifests.wire import Object
from closeknit.manifests.wire_core import (
    LimitRange,
    PodSpec,
    PriorityClass,
    RuntimeClass,
    Scheduling,
)
from closeknit.manifests.wire_kueue import LocalQueue, WorkloadPriorityClass
from closeknit.manifests.wire_workload import PriorityClassRef
from closeknit.model import NodeFilter, Resources

_BUILT_IN = {"system-cluster-critical": 2_000_000_000, "system-node-critical": 2_000_001_000}


class Catalog:
    def __init__(self) -> None:
        self.version = 0
        """Rises with each change, after which waiting jobs must be converted again."""
        self.default_queues: set[str] = set()
        """The namespaces that have a LocalQueue named `default`."""
        self._pod_classes: dict[str, PriorityClass] = {}
        self._workload_classes: dict[str, int] = {}
        self._limit_ranges: dict[str, dict[str, Amounts]] = {}
        self._runtimes: dict[str, tuple[Amounts, Scheduling]] = {}

    def put(self, obj: Object) -> None:
        """Objects of other kinds are passed over. Raises FieldError."""
        name, namespace = obj.metadata.name, obj.metadata.namespace
        match obj:
            case PriorityClass():
                self._pod_classes[name] = obj
            case WorkloadPriorityClass():
                self._workload_classes[name] = obj.value
            case LimitRange():
                self._limit_ranges.setdefault(namespace, {})[name] = default_requests(obj)
            case RuntimeClass():
                overhead = thousandths(obj.overhead.pod_fixed, "overhead.podFixed")
                self._runtimes[name] = (overhead, obj.scheduling)
            case LocalQueue() if name == names.DEFAULT and namespace not in self.default_queues:
                self.default_queues.add(namespace)
            case _:
                return
        self.version += 1

    def delete(self, kind: kinds.Kind[Object], namespace: str, name: str) -> None:
        match kind:
            case kinds.PRIORITY_CLASS:
                self._pod_classes.pop(name, None)
            case kinds.WORKLOAD_CLASS:
                self._workload_classes.pop(name, None)
            case kinds.LIMIT_RANGE:
                self._limit_ranges.get(namespace, {}).pop(name, None)
            case kinds.RUNTIME_CLASS:
                self._runtimes.pop(name, None)
            case kinds.LOCAL_QUEUE if name == names.DEFAULT:
                self.default_queues.discard(namespace)
            case _:
                return
        self.version += 1

    def class_for(self, workload_class: str, pod_class: str) -> PriorityClassRef | None:
        """The class that decides a job's priority, given the names that the job has for each."""
        kind: kinds.Kind[Object] = kinds.WORKLOAD_CLASS
        name = workload_class
        if not name and names.DEFAULT in self._workload_classes:
            name = names.DEFAULT
        if not name:
            kind, name = kinds.PRIORITY_CLASS, pod_class or self._global_default()
        return PriorityClassRef(kind.group, kind.name, name) if name else None

    def priority(self, ref: PriorityClassRef | None) -> int | None:
        """None where the class does not exist."""
        if ref is None:
            return 0
        if ref.kind == kinds.WORKLOAD_CLASS.name:
            return self._workload_classes.get(ref.name)
        return self._pod_class_value(ref.name)

    def pod_priority(self, spec: PodSpec) -> int:
        if spec.priority is not None:
            return spec.priority
        return self._pod_class_value(spec.priority_class_name or self._global_default()) or 0

    def has_runtime(self, name: str) -> bool:
        return name in self._runtimes

    def shape(self, namespace: str, spec: PodSpec, field: str) -> tuple[Resources, NodeFilter]:
        """What a pod made from this template will ask for, and where it may run."""
        defaults: Amounts = {}
        # Of two LimitRanges, the first by name fills a gap first.
        for _, amounts in sorted(self._limit_ranges.get(namespace, {}).items(), reverse=True):
            defaults |= amounts
        overhead, scheduling = self._runtimes.get(spec.runtime_class_name, ({}, Scheduling()))
        return template_requests(spec, field, defaults, overhead), to_node_filter(spec, scheduling)

    def _pod_class_value(self, name: str) -> int | None:
        found = self._pod_classes.get(name)
        return found.value if found else _BUILT_IN.get(name)

    def _global_default(self) -> str:
        """Of several, Kubernetes takes the lowest."""
        defaults = [(c.value, name) for name, c in self._pod_classes.items() if c.global_default]
        return min(defaults)[1] if defaults else ""
