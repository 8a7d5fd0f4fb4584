"""The answer that the controller left on a Workload, for users who can read nothing else."""

from collections.abc import Iterator

from msgspec.structs import replace

from closeknit.apis.codec import naming
from closeknit.apis.topology_assignment import expand
from closeknit.apis.workload import Explanation, Workload
from closeknit.convert.state.check_states import is_reserved
from closeknit.convert.workloads.catalog import Catalog
from closeknit.convert.workloads.workloads import is_admitted, to_gang
from closeknit.model import HOSTNAME
from closeknit.model.text import listing
from closeknit.planner.past import with_last_eviction, with_waiting_ranks
from closeknit.planner.report import Answer, Held, PlacedPod

_NOTE = "Your rights do not cover the whole cluster, so this is what the controller last published."


def published_answer(workload: Workload) -> Answer:
    gang = to_gang(workload, Catalog(), 0.0)
    answer = Answer(
        gang.namespace,
        gang.name,
        gang.kind,
        "pending",
        queue=gang.queue,
        priority=gang.priority,
        gpus=gang.gpus,
        warnings=(_NOTE,),
    )
    reserved = is_reserved(workload.status)
    if is_admitted(workload) and not reserved:
        with naming(workload):
            pods = tuple(_pods(workload))
        nodes = listing(list(dict.fromkeys(pod.node for pod in pods)))
        message = f"It runs on {nodes}." if nodes else "It is admitted."
        speed = workload.status.closeknit.bandwidth
        message += f" {speed.message}" if speed else ""
        notices, booking = workload.status.closeknit.notices, workload.status.closeknit.booking
        answer = replace(answer, booking=booking or None, notices=notices)
        message = " ".join((message, *notices))
        answer = replace(answer, state="running", pods=pods, message=message, bandwidth=speed)
        failed = tuple(each.name for each in workload.status.unhealthy_nodes)
        return with_last_eviction(with_waiting_ranks(answer, failed), workload.status)
    extras = workload.status.closeknit
    found, hold = extras.explanation or _from_condition(workload), extras.hold
    answer = replace(
        answer,
        quota_reserved=reserved,
        reason=found.reason,
        message=found.message,
        never_fits=found.never_fits,
        blockers=found.blockers,
        remedies=found.remedies,
        position=found.position,
        expected_start=found.expected_start,
        hold=Held(hold.nodes, hold.domains, hold.expected_start) if hold else None,
        estimated_start=found.estimated_start,
        cut_short=found.cut_short,
    )
    return with_last_eviction(answer, workload.status)


def _from_condition(workload: Workload) -> Explanation:
    condition = workload.condition("Admitted" if is_reserved(workload.status) else "QuotaReserved")
    if condition is None:
        return Explanation("PendingEvaluation", "The controller has not looked at it yet.")
    return Explanation(condition.reason, condition.message)


def _pods(workload: Workload) -> Iterator[PlacedPod]:
    status = workload.status
    exact = {each.name: each.nodes for each in status.closeknit.pod_sets}
    for each in status.admission.pod_set_assignments if status.admission else ():
        topology, nodes = each.topology_assignment, exact.get(each.name, ())
        if not nodes and topology and HOSTNAME in topology.levels:
            nodes = tuple(domain[-1] for domain in expand(topology))
        yield from (PlacedPod(each.name, rank, node) for rank, node in enumerate(nodes))
