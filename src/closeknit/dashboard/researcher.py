"""What a visitor from one namespace sees: those jobs, their queues and the free capacity.

A question is closed to such a visitor unless `OPEN` lists it, with the function that takes other
teams' parts out of its answer. Every answer and error then also passes through the `Mask`.
"""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace

from closeknit.dashboard.calendar import Calendar
from closeknit.dashboard.details import JobDetails
from closeknit.dashboard.masking import Mask, alias
from closeknit.dashboard.overview import Overview
from closeknit.dashboard.source import Source
from closeknit.errors import InputError
from closeknit.model.cluster_map import Domain, NodeUsage, Occupant
from closeknit.model.text import listing
from closeknit.planner.report import Answer


class Request(NamedTuple):
    """A researcher's question. `work` gives the answer that an operator would get."""

    source: Source
    namespace: str
    query: Mapping[str, str]
    work: Callable[[], Any]

    def owns(self, reference: str) -> bool:
        return reference.startswith(f"{self.namespace}/")


def answer(question: str, request: Request) -> object:
    """Raises InputError. Like all work on the source, it runs in a forked process."""
    mask = Mask(request.namespace, request.source.engine)
    try:
        return mask.value(msgspec.to_builtins(OPEN[question](request)))
    except InputError as error:
        raise InputError(mask.text(str(error))) from None


def _overview(request: Request) -> Overview:
    whole: Overview = request.work()
    local = request.source.engine.local_queues()
    jobs = [job for job in whole.jobs if request.owns(job.ref)]
    queues = {each.cluster_queue for each in local if each.namespace == request.namespace}
    queues |= {job.queue for job in jobs}
    return replace(
        whole,
        namespace=request.namespace,
        halls=tuple(replace(hall, root=_domain(request, hall.root)) for hall in whole.halls),
        queues=[queue for queue in whole.queues if queue.name in queues],
        local_queues=list(filter(request.owns, whole.local_queues)),
        warnings=[],  # They are for operators, and quote any team's objects.
        recent=[entry for entry in whole.recent if request.owns(entry.job)],
        jobs=jobs,
    )


def _domain(request: Request, domain: Domain) -> Domain:
    def occupant(each: Occupant) -> Occupant:
        return each if request.owns(each.name) else Occupant(alias(each.name), each.gpus)

    def node(each: NodeUsage) -> NodeUsage:
        return replace(each, tenants=tuple(map(occupant, each.tenants)), evidence=())

    inside = tuple(_domain(request, each) for each in domain.domains)
    return replace(domain, domains=inside, nodes=tuple(map(node, domain.nodes)))


def _job(request: Request) -> JobDetails:
    """Another team's job looks like one that does not exist."""
    if not request.owns(request.query.get("name", "")):
        return JobDetails((), None)
    whole: JobDetails = request.work()
    return replace(whole, answer=whole.answer and _without_pods_details(request, whole.answer))


def _what_if(request: Request) -> Answer:
    if not request.owns(request.query.get("queue", "").strip()):
        raise InputError(f"Queue: choose a LocalQueue in namespace {request.namespace}")
    return _without_pods_details(request, request.work())


def _without_pods_details(request: Request, found: Answer) -> Answer:
    """The message about a pod that cannot be read quotes that pod's own fields."""
    blockers = (
        replace(each, message=f"Another team's pod is on {listing(each.nodes)}.")
        if each.kind == "pod" and each.nodes and not request.owns(each.name)
        else each
        for each in found.blockers
    )
    return replace(found, blockers=tuple(blockers))


def _calendar(request: Request) -> Calendar:
    """Other teams' jobs appear without their names, and only where they take up nodes."""
    whole: Calendar = request.work()
    periods = []
    for each in whole.periods:
        if not each.key or request.owns(each.name):
            periods.append(each)
        elif each.kind in ("running", "hold"):
            periods.append(replace(each, name=alias(each.name), key="", queue="", message=""))
    return replace(whole, periods=periods)


def _unchanged(request: Request) -> object:
    return request.work()


OPEN: dict[str, Callable[[Request], object]] = {
    "overview": _overview,
    "room": _unchanged,
    "job": _job,
    "what-if": _what_if,
    "calendar": _calendar,
    "usage": _unchanged,  # Its query selects the namespace in the database.
}
