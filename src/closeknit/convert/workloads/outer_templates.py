"""Finds the places in a job, outside its pod templates, where users put a pod's settings."""

from collections.abc import Iterator
from typing import NamedTuple

import msgspec

from closeknit.apis.appwrapper import AppWrapper
from closeknit.apis.core import Pod
from closeknit.apis.jobs import JobSet, JobSetSpec, TrainJob
from closeknit.apis.meta import Meta, Object


class OuterTemplate(NamedTuple):
    """The metadata of a template that is not a pod's, such as a JobSet's template for its Jobs."""

    field: str
    metadata: Meta
    pod_set: str | None = None
    """The one pod set that lies within it, if there is just one."""


def outer_templates(job: Object) -> Iterator[OuterTemplate]:
    if isinstance(job, JobSet):
        yield from _job_templates(job.spec, "spec.")
    elif isinstance(job, AppWrapper):
        for index, component in enumerate(job.spec.components):
            field, wrapped = f"spec.components[{index}].template", component.wrapped()
            if not isinstance(wrapped, Pod):
                meta = msgspec.convert(component.template.get("metadata", {}), Meta)
                yield OuterTemplate(field, meta)
            if isinstance(wrapped, JobSet):
                yield from _job_templates(wrapped.spec, f"{field}.spec.")
    elif isinstance(job, TrainJob):
        for patch in job.spec.runtime_patches:
            field = f"spec.runtimePatches[{patch.manager}].trainingRuntimeSpec.template"
            template = patch.training_runtime_spec.template
            yield OuterTemplate(field, template.metadata)
            for role in template.spec.replicated_jobs:
                inner = f"{field}.spec.replicatedJobs[{role.name}].template"
                yield OuterTemplate(inner, role.template.metadata, role.name)
        if job.job_set:
            yield OuterTemplate("its runtime's template", job.job_set.metadata)
            yield from _job_templates(job.job_set.spec, "its runtime's ")


def _job_templates(spec: JobSetSpec, prefix: str) -> Iterator[OuterTemplate]:
    for role in spec.replicated_jobs:
        field = f"{prefix}replicatedJobs[{role.name}].template"
        yield OuterTemplate(field, role.template.metadata, role.name)


def unapplied_patches(job: Object) -> Iterator[str]:
    """Warnings about a TrainJob's changes to its runtime that will reach no pod."""
    if not isinstance(job, TrainJob):
        return
    for field, entries in (
        ("podTemplateOverrides", job.spec.pod_template_overrides),
        ("podSpecOverrides", job.spec.pod_spec_overrides),
    ):
        if entries:
            yield f"spec.{field} is not read; since Trainer 2.2 its place is spec.runtimePatches"
    roles = {role.name for role in job.job_set.spec.replicated_jobs} if job.job_set else None
    for each in outer_templates(job):
        if roles is not None and each.pod_set not in (None, *roles):
            yield f"{each.field} has no effect, as its runtime has no such replicated job"
