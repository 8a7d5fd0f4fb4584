"""The one document from which the map, the queues and the lists are drawn."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from msgspec import Struct
from msgspec.structs import replace

from closeknit.convert.objects.topology_policies import as_topology
from closeknit.dashboard.source import HistoryEntry, Source
from closeknit.dashboard.troubles import Trouble, trouble_of
from closeknit.engine import Engine
from closeknit.model import Admission, ClusterQueue, Gang, Verdict
from closeknit.model.cluster_map import NodeState, Slots, TopologyMap
from closeknit.model.values import format_amount, is_gpu
from closeknit.planner.planning import Planning

_EXPLAINED_IN_EACH_QUEUE = 50
_MAX_RECENT = 30


class _Part(Struct, frozen=True, rename="camel", omit_defaults=True):
    """The base of the overview's JSON objects."""


class Allowance(_Part, frozen=True):
    """A ClusterQueue's quota and usage for one resource of one flavor."""

    flavor: str
    resource: str
    gpu: bool
    nominal: int
    used: int
    borrowed: int
    spelt: tuple[str, ...]
    """The three amounts, as Kubernetes quantities."""


class Queue(_Part, frozen=True):
    """A ClusterQueue, as the overview shows it."""

    name: str
    cohort: str | None
    strategy: str
    problem: str | None
    allowances: tuple[Allowance, ...]


class Job(_Part, frozen=True):
    """A running or waiting job, as the overview shows it."""

    key: str
    ref: str
    queue: str
    """Its ClusterQueue. Empty where it has none."""
    gpus: int
    priority: int
    since: float
    running: bool = False
    span: tuple[tuple[str, int], ...] = ()
    penalty: float | None = None
    reason: str = ""
    message: str = ""
    never: bool = False
    held: bool = False
    place: int | None = None
    """Its place in its ClusterQueue's line, as `why` gives it."""
    trouble: Trouble | None = None


class Overview(_Part, frozen=True):
    """The whole cluster's state: the answer to `/api/overview`."""

    title: str
    live: bool
    now: float
    halls: tuple[TopologyMap, ...]
    queues: list[Queue]
    local_queues: list[str]
    resources: list[str]
    """The kinds of accelerator, commonest first."""
    warnings: list[str]
    recent: list[HistoryEntry]
    jobs: list[Job]
    """The running jobs, and then the waiting ones in queue order."""
    namespace: str = ""
    """The only namespace whose jobs are listed, in a researcher's view."""


def overview(source: Source) -> Overview:
    engine, now = source.engine, source.now
    offered = Counter(name for n in engine.nodes() for name in n.allocatable if is_gpu(name))
    admitted = ((gang, engine.admission(gang.key)) for gang in engine.gangs())
    running = [(gang, each) for gang, each in admitted if each and not each.reserved]
    waiting = [*engine.reserved(), *engine.waiting()]
    picture = Overview(
        source.title,
        source.live,
        now,
        halls(source),
        [_queue(engine, queue) for queue in engine.cluster_queues()],
        [f"{each.namespace}/{each.name}" for each in engine.local_queues()],
        [name for name, _ in offered.most_common()],
        source.warnings(),
        list(source.recent())[-_MAX_RECENT:],
        [_running(engine, gang, admission) for gang, admission in running],
    )
    # The engine now decides, since a job that only awaits a decision has no refusal or stall yet.
    planning = Planning(source)
    down = {
        node.name: node
        for hall in picture.halls
        for node in hall.root.all_nodes()
        if node.verdict is Verdict.FAULTY or node.state is NodeState.NOT_READY
    }
    jobs = []
    for job, (gang, admission) in zip(picture.jobs, running, strict=True):
        nodes = [down[name] for name in sorted(down.keys() & admission.nodes)]
        jobs.append(replace(job, trouble=trouble_of(source, planning, gang, admission, nodes)))
    return replace(picture, jobs=[*jobs, *_waiting(engine, waiting, now)])


def room_for(source: Source, gpus: int) -> list[tuple[str | None, list[Slots]]]:
    """For each Topology, its name and its free slots of that size: the answer to `/api/room`."""
    return [
        (hall.topology, [replace(each, stranded_by=()) for each in hall.slots])
        for hall in halls(source, gpus)
    ]


def halls(source: Source, gpus: int | None = None) -> tuple[TopologyMap, ...]:
    policies = source.catalog.topology_policies.items()
    assumed = [as_topology(name, each.levels) for name, each in policies]
    return source.engine.cluster_map(source.now, gpus, assumed)


def _queue(engine: Engine, queue: ClusterQueue) -> Queue:
    status = engine.queue_status(queue.name)
    usage = {(each.flavor, each.resource): each for each in status.usage}
    allowances = []
    for quota in (quota for group in queue.resource_groups for quota in group.quotas):
        name, used = quota.resource, usage[quota.flavor, quota.resource]
        amounts = quota.nominal, used.total, used.borrowed
        spelt = tuple(format_amount(name, amount) for amount in amounts)
        allowances.append(Allowance(quota.flavor, name, is_gpu(name), *amounts, spelt))
    problem = None if status.reason == "Ready" else status.message
    return Queue(queue.name, queue.cohort, queue.strategy, problem, tuple(allowances))


def _running(engine: Engine, gang: Gang, admission: Admission) -> Job:
    found, quota = engine.bandwidth(admission), admission.quota
    penalty = found.estimate and found.estimate.penalty
    job = Job(gang.key, gang.ref, quota.cluster_queue, gang.gpus, gang.priority, quota.at)
    return replace(job, running=True, span=found.span, penalty=penalty)


def _waiting(engine: Engine, waiting: list[Gang], now: float) -> Iterator[Job]:
    """The jobs that were waiting before the engine decided.

    Those that have their quota come first, then those in line, and last those that are not in line.
    """
    places = engine.positions()
    seen: Counter[str] = Counter()
    # Each queue's jobs keep their turns among the other queues', and fill them in order of place.
    lines: dict[str, list[Gang]] = defaultdict(list)
    for gang in sorted((g for g in waiting if g.key in places), key=lambda g: -places[g.key]):
        lines[engine.cluster_queue_of(gang)].append(gang)
    in_line = [lines[engine.cluster_queue_of(g)].pop() for g in waiting if g.key in places]
    ahead = [gang for gang in waiting if engine.admission(gang.key)]
    aside = [gang for gang in waiting if not (gang.key in places or engine.admission(gang.key))]
    for gang in (*ahead, *in_line, *aside):
        queue = engine.cluster_queue_of(gang)
        job = Job(gang.key, gang.ref, queue, gang.gpus, gang.priority, gang.queued_at)
        seen[queue] += 1
        if (admission := engine.admission(gang.key)) and not admission.reserved:
            job = replace(job, reason="CanStart", message="It can start now.")
        elif seen[queue] <= _EXPLAINED_IN_EACH_QUEUE:
            why = engine.refusal(gang.key, now)
            job = replace(job, reason=why.reason, message=why.message(), never=why.never)
        yield replace(job, held=engine.hold(gang.key) is not None, place=places.get(gang.key))
