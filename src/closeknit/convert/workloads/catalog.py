"""Keeps the cluster objects that decide a job's priority, requests and queue."""

from collections import defaultdict

from msgspec.structs import replace

from closeknit.apis import keys, kinds, volcano
from closeknit.apis.core import (
    LimitRange,
    Namespace,
    PodSpec,
    PriorityClass,
    RuntimeClass,
    Scheduling,
)
from closeknit.apis.jobs import TrainingRuntime
from closeknit.apis.kueue import LocalQueue, PreemptionConfig, Topology, WorkloadPriorityClass
from closeknit.apis.meta import Object
from closeknit.apis.policy import SchedulerPolicy, TopologyPolicy
from closeknit.apis.scalars import thousandths
from closeknit.apis.storage_and_devices import NodeResourceTopology
from closeknit.apis.workload import PriorityClassRef
from closeknit.convert.objects.limit_ranges import (
    Limits,
    merged_defaults,
    resource_problems,
    to_limits,
)
from closeknit.convert.objects.numa_zones import aligned
from closeknit.convert.objects.pod_admission import (
    NamespaceRules,
    implied_tolerations,
    scheduling_problems,
    to_namespace_rules,
)
from closeknit.convert.objects.preemption_configs import labels_read
from closeknit.convert.objects.requests import Amounts, template_requests
from closeknit.convert.objects.scheduler_policy import to_policy
from closeknit.convert.objects.selectors import to_node_filter, to_tolerations
from closeknit.convert.objects.tiers import Tiers
from closeknit.convert.objects.topology_policies import to_policy_request
from closeknit.convert.objects.volumes_and_claims import Attachments
from closeknit.model import FrozenMap, Labels, NodeFilter, Policy, Resources, TopologyRequest
from closeknit.model.pod_constraints import Aligned

_NAME_LABEL = "kubernetes.io/metadata.name"
_BUILT_IN = {"system-cluster-critical": 2_000_000_000, "system-node-critical": 2_000_001_000}


class Catalog:
    """The priority classes, LimitRanges, runtimes and other objects that jobs refer to."""

    def __init__(self) -> None:
        self.version = 0
        """Rises with each change, after which waiting jobs must be converted again."""
        self.default_queues: set[str] = set()
        """The namespaces that have a LocalQueue named `default`."""
        self.local_queues: dict[str, set[str]] = defaultdict(set)
        """The names of each namespace's LocalQueues."""
        self.policy = Policy()
        self.training_runtimes: dict[str, TrainingRuntime] = {}
        self.topology_policies: dict[str, TopologyRequest] = {}
        self.unsupported: dict[kinds.Kind[Object], str | None] = {}
        """For each job kind whose operator is too old, what to do about it."""
        self.attachments = Attachments()
        self.tiers = Tiers()
        self.complete = False
        """Whether a volume or claim that it has not been given is known not to exist."""
        self._has_zones = False
        self._labels_read: dict[str, frozenset[str]] = {}
        self._pod_classes: dict[str, PriorityClass] = {}
        self._workload_classes: dict[str, int] = {}
        self._limit_ranges: dict[str, dict[str, Limits]] = {}
        self._namespaces: dict[str, NamespaceRules] = {}
        self._namespace_labels: dict[str, dict[str, str]] = {}
        self._runtimes: dict[str, tuple[Amounts, Scheduling]] = {}

    def put(self, obj: Object) -> None:
        """Store an object, if it is of a kind that jobs refer to. Raises FieldError."""
        name, namespace = obj.metadata.name, obj.metadata.namespace
        match obj:
            case PriorityClass():
                self._pod_classes[name] = obj
            case WorkloadPriorityClass():
                self._workload_classes[name] = obj.value
            case LimitRange():
                self._limit_ranges.setdefault(namespace, {})[name] = to_limits(obj)
            case Namespace():
                before = self._rules(name), self.manages_all_jobs(name)
                self._namespaces[name] = to_namespace_rules(obj)
                self._namespace_labels[name] = obj.metadata.labels
                if before == (self._rules(name), self.manages_all_jobs(name)):
                    return
            case SchedulerPolicy():
                if (policy := to_policy(obj)) == self.policy:
                    return
                self.policy = policy
            case PreemptionConfig():
                self._labels_read[name] = labels_read(obj)
            case Topology():
                if not self.tiers.put(obj):
                    return
            case TopologyPolicy():
                self.topology_policies[name] = to_policy_request(obj)
            case NodeResourceTopology() if not self._has_zones:
                self._has_zones = True
            case RuntimeClass():
                overhead = thousandths(obj.overhead.pod_fixed, "overhead.podFixed")
                self._runtimes[name] = (overhead, obj.scheduling)
            case TrainingRuntime():
                self.training_runtimes[obj.metadata.key] = obj
            case LocalQueue():
                self.local_queues[namespace].add(name)
                if name != keys.DEFAULT or namespace in self.default_queues:
                    return
                self.default_queues.add(namespace)
            case _ if not self.attachments.set(type(obj), obj.metadata.key, obj):
                return
        self.version += 1

    def delete(self, kind: kinds.Kind[Object], namespace: str, name: str) -> None:
        key = f"{namespace}/{name}".lstrip("/")
        match kind:
            case kinds.PRIORITY_CLASS:
                self._pod_classes.pop(name, None)
            case kinds.WORKLOAD_CLASS:
                self._workload_classes.pop(name, None)
            case kinds.LIMIT_RANGE:
                self._limit_ranges.get(namespace, {}).pop(name, None)
            case kinds.NAMESPACE if name in self._namespaces:
                del self._namespaces[name], self._namespace_labels[name]
            case kinds.POLICY if name == keys.DEFAULT:
                self.policy = Policy()
            case kinds.RUNTIME_CLASS:
                self._runtimes.pop(name, None)
            case kinds.TRAINING_RUNTIME | kinds.CLUSTER_RUNTIME:
                self.training_runtimes.pop(key, None)
            case kinds.LOCAL_QUEUE:
                self.local_queues[namespace].discard(name)
                if name != keys.DEFAULT:
                    return
                self.default_queues.discard(namespace)
            case kinds.PREEMPTION_CONFIG:
                self._labels_read.pop(name, None)
            case kinds.TOPOLOGY:
                self.tiers.delete(name)
            case kinds.TOPOLOGY_POLICY:
                self.topology_policies.pop(name, None)
            case _ if not self.attachments.set(kind.struct, key, None):
                return
        self.version += 1

    def set_unsupported(self, kind: kinds.Kind[Object], why: str | None) -> None:
        if why != self.unsupported.get(kind):
            self.unsupported[kind] = why
            self.version += 1

    def manages_all_jobs(self, namespace: str) -> bool:
        """Whether a job there that names no queue must wait until it names one."""
        selector = self.policy.managed_namespaces
        labels = self._namespace_labels.get(namespace, {})
        return selector is not None and selector.matches(labels | {_NAME_LABEL: namespace})

    def takes_volcano(self, namespace: str) -> bool:
        """Whether new work there that is written for Volcano opts in without the queue label."""
        opted_in = self._namespace_labels.get(namespace, {}).get(volcano.OPT_IN) == "true"
        return opted_in and namespace not in keys.SYSTEM_NAMESPACES

    def labels_read(self, labels: dict[str, str]) -> Labels:
        """The labels that some PreemptionConfig tests.

        The rest are dropped, so that similar gangs stay in one equivalence class.
        """
        keys = (key for each in self._labels_read.values() for key in each)
        return FrozenMap({key: labels[key] for key in keys if key in labels})

    def class_for(self, workload_class: str, pod_class: str) -> PriorityClassRef | None:
        """The class that decides a job's priority, given the names that the job has for each."""
        kind: kinds.Kind[Object] = kinds.WORKLOAD_CLASS
        name = workload_class
        if not name and keys.DEFAULT in self._workload_classes:
            name = keys.DEFAULT
        if not name:
            kind, name = kinds.PRIORITY_CLASS, pod_class or self._global_default()
        return PriorityClassRef(kind.group, kind.name, name) if name else None

    def priority(self, ref: PriorityClassRef | None) -> int | None:
        """The value of a priority class, or None where the class does not exist."""
        if ref is None:
            return 0
        if ref.kind == kinds.WORKLOAD_CLASS.name:
            return self._workload_classes.get(ref.name)
        return self._pod_class_value(ref.name)

    def pod_priority(self, spec: PodSpec) -> int:
        if spec.priority is not None:
            return spec.priority
        return self._pod_class_value(spec.priority_class_name or self._global_default()) or 0

    def negative_classes(self) -> list[str]:
        """The PriorityClasses of verification jobs."""
        return sorted(name for name, each in self._pod_classes.items() if each.value < 0)

    def missing_classes(self, spec: PodSpec) -> list[str]:
        """The classes that a pod names and that do not exist, so that it cannot be created."""
        runtime, priority = spec.runtime_class_name, spec.priority_class_name
        missing = [f"RuntimeClass {runtime}"] if runtime and runtime not in self._runtimes else []
        if priority and self._pod_class_value(priority) is None:
            missing.append(f"PriorityClass {priority}")
        return missing

    def shape(
        self, namespace: str, spec: PodSpec, field: str, *, created: bool = False
    ) -> tuple[Resources, NodeFilter]:
        """What a pod made from this template will ask for, and where it may run.

        A pod that is already `created` has been through admission, and gets no more defaults.
        """
        defaults = merged_defaults({} if created else self._limit_ranges.get(namespace, {}))
        overhead, scheduling = self._runtimes.get(spec.runtime_class_name, ({}, Scheduling()))
        requests, rules = template_requests(spec, field, defaults, overhead), self._rules(namespace)
        if rules.node_selector and not created:
            spec = replace(spec, node_selector=dict(rules.node_selector) | spec.node_selector)
        implied = to_tolerations(implied_tolerations(requests, rules))
        return requests, replace(to_node_filter(spec, scheduling), implied=implied)

    def why_refused(self, namespace: str, spec: PodSpec, field: str, *, strict: bool) -> str | None:
        """Why the API server would not create a pod from this template. Raises FieldError."""
        ranges = self._limit_ranges.get(namespace, {})
        _, scheduling = self._runtimes.get(spec.runtime_class_name, ({}, Scheduling()))
        return next(resource_problems(spec, field, ranges, strict=strict), None) or next(
            scheduling_problems(spec, field, scheduling, self._rules(namespace)), None
        )

    def aligned(self, namespace: str, spec: PodSpec, field: str) -> Aligned:
        """The requests that a kubelet aligns to NUMA zones. Empty until some node reports zones."""
        if not self._has_zones:
            return ()
        return aligned(spec, field, *merged_defaults(self._limit_ranges.get(namespace, {})))

    def _rules(self, namespace: str) -> NamespaceRules:
        return self._namespaces.get(namespace, NamespaceRules())

    def _pod_class_value(self, name: str) -> int | None:
        found = self._pod_classes.get(name)
        return found.value if found else _BUILT_IN.get(name)

    def _global_default(self) -> str:
        """The default PriorityClass. Of several, Kubernetes takes the lowest."""
        defaults = [(c.value, name) for name, c in self._pod_classes.items() if c.global_default]
        return min(defaults)[1] if defaults else ""
