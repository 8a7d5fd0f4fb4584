"""The adapter for a SparkApplication, whose pods Spark builds from settings and a template."""

import re
from collections.abc import Mapping
from contextlib import suppress

from msgspec.structs import replace

from closeknit.apis import kinds
from closeknit.apis.core import Container, Pod, PodSpec, PodTemplate, Quantities, Requirements
from closeknit.apis.scalars import FieldError, to_seconds
from closeknit.apis.spark import SparkApplication, SparkApplicationSpec, SparkRole
from closeknit.apis.workload import PodSet
from closeknit.jobs.adapter import Adapter, Outcome
from closeknit.jobs.injection import without

_DRIVER, _EXECUTOR = _ROLES = "driver", "executor"
_LEAST_OVERHEAD = 384
"""In MiB, as all of Spark's sizes are here."""
_ENDS: dict[str, Outcome] = {"COMPLETED": "Succeeded", "FAILED": "Failed"}
"""SUBMISSION_FAILED is no end: the operator tries again, or goes on to FAILED."""


class SparkApplications(Adapter[SparkApplication]):
    """The adapter for a SparkApplication: a driver, and the executors that the driver creates."""

    kind = kinds.SPARK_APPLICATION
    name_label = "sparkoperator.k8s.io/app-name"
    owns_by_label = True
    serves_in_part = True
    head = _DRIVER

    def pod_sets(self, job: SparkApplication) -> tuple[PodSet, ...]:
        counts = {_DRIVER: 1, _EXECUTOR: 1}
        with suppress(FieldError):  # `problem` reports it.
            counts[_EXECUTOR] = _executors(job.spec)
        return tuple(PodSet(_as_built(job.spec, name), name, counts[name]) for name in _ROLES)

    def templates(self, job: SparkApplication) -> Mapping[str, PodTemplate]:
        return {name: _merged(job.spec, name) for name in _ROLES}

    def problem(self, job: SparkApplication) -> str | None:
        spec = job.spec
        if spec.mode != "cluster":
            return "set spec.mode to cluster, or its driver is no pod that could be queued"
        if spec.dynamic_allocation.enabled or spec.spark_conf.dynamic.lower() == "true":
            return "dynamic allocation would ask for executors beyond its quota; turn it off"
        try:
            _executors(spec)
            for name in _ROLES:
                _memory(spec, name)
        except FieldError as error:
            return str(error)
        return None

    def template_field(self, job: SparkApplication, pod_set: str) -> str:
        return f"spec.{pod_set}"

    def slot(self, job: SparkApplication, pod: Pod) -> tuple[str, int | None]:
        """An executor has no rank, since its replacement gets a new ID."""
        return pod.metadata.labels.get("spark-role", ""), None

    def pods_at_first(self, job: SparkApplication) -> Mapping[str, int]:
        return {_EXECUTOR: 0}

    def one_by_one(self, job: SparkApplication) -> bool:
        """The driver asks for executors in batches, and may wait for each batch to start."""
        return True

    def suspended(self, job: SparkApplication) -> bool:
        return job.spec.suspend

    def stopped(self, job: SparkApplication) -> bool:
        return _state(job) in ("", "SUSPENDED")

    def has_begun(self, job: SparkApplication) -> bool:
        return not self.suspended(job) and not self.stopped(job)

    def has_had_head(self, job: SparkApplication) -> bool:
        return _state(job) == "RUNNING"

    def outcome(self, job: SparkApplication) -> Outcome | None:
        return _ENDS.get(_state(job))

    def started_at(self, job: SparkApplication) -> float | None:
        return None if self.suspended(job) else to_seconds(job.status.last_submission_attempt_time)

    def edited(
        self, job: SparkApplication, suspend: bool, templates: Mapping[str, PodTemplate]
    ) -> SparkApplication:
        roles = {
            name: _with_template(getattr(job.spec, name), template)
            for name, template in templates.items()
            if template != _merged(job.spec, name)
        }
        return replace(job, spec=replace(job.spec, suspend=suspend, **roles))


def _state(job: SparkApplication) -> str:
    return job.status.application_state.state


def _merged(spec: SparkApplicationSpec, name: str) -> PodTemplate:
    """The role's template, with those of its own fields that an admission may have added to."""
    role: SparkRole = getattr(spec, name)
    template = role.template or PodTemplate()
    meta, pod = template.metadata, template.spec
    return PodTemplate(
        replace(
            meta, labels=meta.labels | role.labels, annotations=meta.annotations | role.annotations
        ),
        replace(
            pod,
            containers=pod.containers or (Container(f"spark-kubernetes-{name}"),),
            node_selector=pod.node_selector | role.node_selector,
            tolerations=pod.tolerations + role.tolerations,
        ),
    )


def _with_template(role: SparkRole, wanted: PodTemplate) -> SparkRole:
    """The inverse of `_merged`.

    Whatever is new goes in the template, since a role may have no `nodeSelector` where the
    application has one. Kueue adds to the role's own fields, so those can lose entries.
    """
    meta, pod = wanted.metadata, wanted.spec
    role = replace(
        role,
        labels={k: v for k, v in meta.labels.items() if k in role.labels},
        annotations={k: v for k, v in meta.annotations.items() if k in role.annotations},
        node_selector={k: v for k, v in pod.node_selector.items() if k in role.node_selector},
        tolerations=tuple(each for each in role.tolerations if each in pod.tolerations),
    )
    meta = replace(
        meta,
        labels=without(meta.labels, list(role.labels)),
        annotations=without(meta.annotations, list(role.annotations)),
    )
    pod = replace(
        pod,
        node_selector=without(pod.node_selector, list(role.node_selector)),
        tolerations=tuple(each for each in pod.tolerations if each not in role.tolerations),
    )
    return replace(role, template=PodTemplate(meta, pod))


def _as_built(spec: SparkApplicationSpec, name: str) -> PodTemplate:
    """The pod that Spark and the operator's webhook make for the role."""
    role: SparkRole = getattr(spec, name)
    template = _merged(spec, name)
    pod, mounted = template.spec, {each.name for each in role.volume_mounts}
    main = next((c for c in pod.containers if c.name.startswith("spark-kubernetes-")), None)
    main = main or pod.containers[0]
    sized = replace(main, resources=_resources(spec, name, main.resources))
    built: PodSpec = replace(
        pod,
        containers=(*(sized if each is main else each for each in pod.containers), *role.sidecars),
        init_containers=pod.init_containers + role.init_containers,
        node_selector=spec.node_selector | pod.node_selector,
        affinity=role.affinity or pod.affinity,
        volumes=(*pod.volumes, *(each for each in spec.volumes if each.name in mounted)),
        priority_class_name=role.priority_class_name or pod.priority_class_name,
        scheduler_name=role.scheduler_name or pod.scheduler_name,
    )
    return replace(template, spec=built)


def _conf(spec: SparkApplicationSpec, name: str, setting: str) -> str:
    return str(getattr(spec.spark_conf, f"{name}_{setting}"))


def _resources(spec: SparkApplicationSpec, name: str, own: Requirements) -> Requirements:
    role: SparkRole = getattr(spec, name)
    cores = role.core_request or _conf(spec, name, "request") or role.cores
    requests: Quantities = {"cpu": str(cores or _conf(spec, name, "cores") or 1)}
    limits: Quantities = {}
    with suppress(FieldError):
        requests["memory"] = limits["memory"] = f"{_memory(spec, name)}Mi"
    if (vendor := _conf(spec, name, "vendor")) and (gpus := _conf(spec, name, "gpus")):
        limits[f"{vendor}/gpu"] = gpus
    if role.gpu.name and role.gpu.quantity:
        limits[role.gpu.name] = str(role.gpu.quantity)
    return Requirements(own.requests | requests, own.limits | limits)


def _memory(spec: SparkApplicationSpec, name: str) -> int:
    """The heap, and all that Spark adds to it. Raises FieldError."""
    role: SparkRole = getattr(spec, name)
    conf = spec.spark_conf
    heap = _size(role.memory or _conf(spec, name, "memory") or "1g", f"spec.{name}.memory")
    if given := role.memory_overhead or _conf(spec, name, "overhead"):
        overhead = _size(given, f"spec.{name}.memoryOverhead")
    else:
        usual = "0.4" if spec.type in ("Python", "R") else "0.1"
        factor = _conf(spec, name, "factor") or spec.memory_overhead_factor or conf.factor or usual
        if not re.fullmatch(r"[0-9]{1,3}(\.[0-9]*)?|\.[0-9]+", factor):
            raise FieldError("spec.memoryOverheadFactor", f"{factor!r} is not a number such as 0.1")
        overhead = max(int(float(factor) * heap), _LEAST_OVERHEAD)
    if name == _EXECUTOR and spec.type == "Python" and conf.python_memory:
        overhead += _size(conf.python_memory, "spark.executor.pyspark.memory")
    if name == _EXECUTOR and conf.off_heap.lower() == "true":
        overhead += _size(conf.off_heap_size or "0", "spark.memory.offHeap.size", "b")
    return heap + overhead


def _size(text: str, field: str, unit: str = "m") -> int:
    """A size as Java writes it. `unit` is that of a bare number."""
    found = re.fullmatch(r"([0-9]{1,15})(?:(b)|([kmgtp])i?b?)?", text.strip().lower())
    if not found:
        raise FieldError(field, f"{text!r} is not a size such as 512m or 2g")
    return int(found[1]) << 10 * "bkmgtp".index(found[2] or found[3] or unit) >> 20


def _executors(spec: SparkApplicationSpec) -> int:
    if spec.executor.instances is not None:
        return spec.executor.instances
    text = spec.spark_conf.instances or "1"
    if not re.fullmatch(r"[0-9]{1,9}", text):
        raise FieldError("spark.executor.instances", f"{text!r} is not a whole number")
    return int(text)
