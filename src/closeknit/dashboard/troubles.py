"""Finds the running jobs that are not making progress or are about to be stopped, and says why."""

from msgspec import Struct

from closeknit.dashboard.source import Source
from closeknit.model import Admission, Evict, Gang, Repair, Swap
from closeknit.model.cluster_map import NodeState, NodeUsage
from closeknit.model.text import clock, listing, nodes_are, plural
from closeknit.planner.planning import Planning


class Trouble(Struct, frozen=True):
    """What is wrong with a running job."""

    title: str
    """A few words that the pages show in place of "Running"."""
    message: str
    """Which nodes are concerned, what happens next, and when."""


def trouble_of(
    source: Source, planning: Planning, gang: Gang, admission: Admission, down: list[NodeUsage]
) -> Trouble | None:
    """`admission` is from before the planning, and `down` are its failed or unready nodes."""
    due, stall = planning.change_to(gang.key), source.engine.stall(gang.key)
    if isinstance(due, Evict):
        return Trouble("Eviction due", f"{due.message} The scheduler's next step requeues the job.")
    if stall:
        return Trouble("Stalled", stall.message)
    if isinstance(due, Swap):
        moves = listing([f"rank {each.rank} from {each.old} to {each.new}" for each in due.moves])
        failed = "".join(
            f"Node {node.name} failed: {'; '.join(node.evidence)}. " for node in down[:3]
        )
        return Trouble("Stalled: swap due", f"{failed}The scheduler's next step moves {moves}.")
    if unready := [node for node in down if node.state is NodeState.NOT_READY]:
        nodes = nodes_are([node.name for node in unready])
        return Trouble("Node not ready", f"{nodes} not ready. {_outlook(source, gang, unready)}")
    if down and gang.unmanaged:
        nodes = nodes_are([node.name for node in down])
        return Trouble("Node faulty", f"{nodes} faulty. {_outlook(source, gang, down)}")
    status = source.status_of(gang.key)
    for each in status.conditions if status else ():
        if (each.type, each.status, each.reason) == ("PodsReady", "False", "WaitForRecovery"):
            return Trouble("Recovering", each.message)
    missing = admission.quota.pods - admission.unplaced - len(admission.nodes)
    if missing > 0:
        return Trouble("Pods missing", f"The job has no node for {plural(missing, 'rank')}.")
    return None


def _outlook(source: Source, gang: Gang, nodes: list[NodeUsage]) -> str:
    """What happens to the job if those nodes stay as they are."""
    times = [node.faulty_at for node in nodes if node.faulty_at is not None]
    if gang.unmanaged or not times:
        return "closeknit leaves the job where it is."
    step = "the job is requeued"
    if source.engine.policy.health.hot_swap and gang.repair is not Repair.NONE:
        step = "its ranks there are swapped to another node, or wait for one"
    return f"If that lasts, then by {clock(min(times))} {step}."
