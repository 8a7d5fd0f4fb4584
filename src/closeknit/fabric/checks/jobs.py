"""Jobs that can never start, or that would start in a poor shape."""

from collections import defaultdict
from collections.abc import Iterator

from msgspec.structs import replace

from closeknit.apis import keys, kinds
from closeknit.convert.workloads.workloads import Invalid
from closeknit.engine.quota.size_rules import rule_for
from closeknit.fabric.checks.case import Case, Problem, error, warning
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
"""GPUs."""


def problems(case: Case) -> Iterator[Problem]:
    alike = defaultdict(list)
    for gang in case.gangs:
        if not case.engine.admission(gang.key):
            refusal = case.engine.refusal(gang.key, case.scene.now)
            if refusal.never and (case.nodes or isinstance(refusal, Misconfigured | OverMaxQuota)):
                alike[refusal.message(), *_advice(refusal)].append(gang.ref)
    for (cause, code, fix), refs in alike.items():
        problem = error(code, "Can never start", fix, refs)
        yield replace(problem, message=f"{problem.message} {cause}")
    if loose := [gang.ref for gang in case.gangs if _is_loose(case, gang)]:
        yield warning(
            "no-required-level",
            f"Jobs of {_LARGE} GPUs or more may be spread over the whole fabric, as they require "
            "no level",
            f"Annotate the pod template with {keys.REQUIRED}, or give the SchedulerPolicy a "
            "size rule with neverCross.",
            loose,
        )


def _advice(refusal: Refusal) -> tuple[str, str]:
    match refusal:
        case Invalid():
            return "invalid-job", "Correct that field of the job."
        case NoMatchingFlavor():
            return "never-fits", "Change the job's selector, tolerations or level, or the flavors."
        case Misconfigured():
            return "dangling-reference", "Create or correct what it names, or use another queue."
        case OverMaxQuota():
            return "never-fits", "Raise the quota or the borrowing limit, or shrink the job."
    return (
        "never-fits",
        "Require a wider level, use slices, or shrink the job; see `closeknit why`.",
    )


def _is_loose(case: Case, gang: Gang) -> bool:
    """Slices are required too, and `unconstrained` says that the job does not mind."""
    requests = [each.topology for each in gang.pod_sets if each.gpus and each.count > 1]
    free = [r for r in requests if r.mode in (None, Mode.PREFERRED) and not r.slices]
    if gang.gpus < _LARGE or not free or not _has_levels(case, gang):
        return False
    local = case.scene.value(kinds.LOCAL_QUEUE, f"{gang.namespace}/{gang.queue}")
    rule = rule_for(case.engine.policy, local.cluster_queue if local else "", gang)
    defaulted = rule and rule.required and all(request.mode is None for request in free)
    return not (defaulted or (rule and (rule.never_cross or rule.slices)))


def _has_levels(case: Case, gang: Gang) -> bool:
    flavors = filter(None, map(case.flavors.get, case.flavors_of(gang)))
    topologies = filter(None, (case.engine.topology(flavor.topology or "") for flavor in flavors))
    return any(set(topology.levels) - {HOSTNAME} for topology in topologies)
