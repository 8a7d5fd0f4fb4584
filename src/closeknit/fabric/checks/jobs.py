"""Checks for jobs that can never start, may be spread too widely, or have too few retries."""

from collections import defaultdict
from collections.abc import Iterator

from msgspec.structs import replace

from closeknit.apis import keys, kinds
from closeknit.apis.core import Job
from closeknit.convert.workloads.spec_reader import Invalid
from closeknit.engine.quota.size_rules import rule_for
from closeknit.fabric.checks.codes import Errors, Warnings
from closeknit.fabric.checks.context import CheckContext, Problem, problem
from closeknit.jobs.backoff_limit import shortfall
from closeknit.model import (
    HOSTNAME,
    Gang,
    Misconfigured,
    Mode,
    NoMatchingFlavor,
    OverMaxQuota,
    Refusal,
)

_LARGE = 64
"""The number of GPUs from which a job should require a topology level."""


def problems(context: CheckContext) -> Iterator[Problem]:
    alike = defaultdict(list)
    for gang in context.gangs:
        if not context.engine.admission(gang.key):
            refusal = context.engine.refusal(gang.key, context.cluster.now)
            if refusal.never and (
                context.nodes or isinstance(refusal, Misconfigured | OverMaxQuota)
            ):
                alike[refusal.message(), *_advice(refusal)].append(gang.ref)
    for (cause, code, fix), refs in alike.items():
        found = problem(code, "Can never start", fix, refs)
        yield replace(found, message=f"{found.message} {cause}")
    if spread := [gang.ref for gang in context.gangs if _may_spread(context, gang)]:
        yield problem(
            Warnings.NO_REQUIRED_LEVEL,
            f"Jobs of {_LARGE} GPUs or more may be spread over the whole fabric, as they require "
            "no level",
            f"Annotate the pod template with {keys.REQUIRED}, or give the SchedulerPolicy a "
            "size rule with neverCross.",
            spread,
        )
    yield from _short_of_retries(context)


def _short_of_retries(context: CheckContext) -> Iterator[Problem]:
    alike = defaultdict(set)
    for gang in context.gangs:
        objects = context.cluster.jobs[gang.key]
        job = objects.source or objects.subject
        if short := isinstance(job, Job) and shortfall(job):
            alike[short].add(job.metadata.key)
    for (cause, fix), refs in alike.items():
        text = f"One node failure would fail a Job whose pods train together, as {cause}"
        yield problem(Warnings.LOW_BACKOFF_LIMIT, text, f"In the Job's spec, {fix}.", refs)


def _advice(refusal: Refusal) -> tuple[Errors, str]:
    match refusal:
        case Invalid():
            return Errors.INVALID_JOB, "Correct that field of the job."
        case NoMatchingFlavor():
            return (
                Errors.NEVER_FITS,
                "Change what the job asks for, or the queue's flavors and covered resources.",
            )
        case Misconfigured():
            return (
                Errors.DANGLING_REFERENCE,
                "Create or correct what it names, or use another queue.",
            )
        case OverMaxQuota():
            return Errors.NEVER_FITS, "Raise the quota or the borrowing limit, or shrink the job."
    return (
        Errors.NEVER_FITS,
        "Require a wider level, use slices, or shrink the job; see `closeknit why`.",
    )


def _may_spread(context: CheckContext, gang: Gang) -> bool:
    """Whether a large job requires no level or slice, and has not asked for `unconstrained`."""
    requests = [each.topology for each in gang.pod_sets if each.gpus and each.count > 1]
    free = [r for r in requests if r.mode in (None, Mode.PREFERRED) and not r.slices]
    if gang.gpus < _LARGE or not free or not _has_levels(context, gang):
        return False
    local = context.cluster.value(kinds.LOCAL_QUEUE, f"{gang.namespace}/{gang.queue}")
    rule = rule_for(context.engine.policy, local.cluster_queue if local else "", gang)
    defaulted = rule and rule.required and all(request.mode is None for request in free)
    return not (defaulted or (rule and (rule.never_cross or rule.slices)))


def _has_levels(context: CheckContext, gang: Gang) -> bool:
    flavors = filter(None, map(context.flavors.get, context.flavors_of(gang)))
    topologies = filter(
        None, (context.engine.topology(flavor.topology or "") for flavor in flavors)
    )
    return any(set(topology.levels) - {HOSTNAME} for topology in topologies)
