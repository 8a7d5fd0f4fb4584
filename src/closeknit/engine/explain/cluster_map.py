"""Builds the map of the cluster's domains, nodes and free slots from the ledger."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from itertools import groupby

from closeknit.engine.admission.evaluator import AdmissionEvaluator
from closeknit.engine.cache.state import State
from closeknit.engine.nodes.ledger import GPUS
from closeknit.model import HOSTNAME, Node, PodState, Topology, count_gpus
from closeknit.model.cluster_map import (
    Domain,
    FragmentingJob,
    NodeState,
    NodeUsage,
    Occupant,
    Room,
    Slots,
    TopologyMap,
)
from closeknit.model.health import Health, Verdict

_Member = tuple[tuple[str, ...], NodeUsage]
_Group = tuple[tuple[str, ...], Sequence[NodeUsage]]
"""The path and the nodes of one domain."""


def cluster_map(
    evaluator: AdmissionEvaluator, now: float, gpus: int | None, assumed: Iterable[Topology]
) -> tuple[TopologyMap, ...]:
    state = evaluator.state
    state.examine(now)
    usages = _node_usages(evaluator, now)
    maps, outside = [], dict(usages)
    for topology in sorted(state.config.topologies.values() or assumed, key=lambda t: t.name):
        members = _members(state, topology, usages)
        for _, usage in members:
            outside.pop(usage.name, None)
        if members:
            levels = tuple(level for level in topology.levels if level != HOSTNAME)
            maps.append(_topology_map(topology.name, levels, members, gpus))
    rest: list[_Member] = [((), usage) for _, usage in sorted(outside.items()) if usage.gpus]
    if rest:
        maps.append(_topology_map(None, (), rest, gpus))
    return tuple(maps)


def _node_usages(evaluator: AdmissionEvaluator, now: float) -> dict[str, NodeUsage]:
    state = evaluator.state
    # For each node, the name of the restriction of each kind that is in force on it.
    kept: dict[int | None, dict[str, str]] = defaultdict(dict)
    for key, restored in evaluator.holds.restored.items():
        for name in restored.nodes if key in state.gangs else ():
            kept[state.ledger.columns.get(name)]["hold"] = state.gangs[key].ref
    for each in evaluator.restrictions():
        for column in each.columns if each.is_active(now) else ():
            kept[column][each.kind] = each.name
    coming = [each for each in evaluator.bookings.in_order() if now < each.terms.start]
    coming.sort(key=lambda each: -each.terms.start)
    picked = {column: each.name for each in coming for column in each.columns}
    ledger = state.ledger
    sizes, unused = ledger.allocatable[GPUS].tolist(), ledger.free[GPUS].tolist()
    usages = {}
    for column, node in enumerate(ledger.nodes):
        if node is None:
            continue
        name, health = node.name, state.node_health.health(node.name)
        condition, kept_for = _condition(node, health), kept.get(column, {})
        usages[name] = NodeUsage(
            name,
            sizes[column],
            0 if kept_for or condition is not NodeState.READY else max(0, unused[column]),
            condition,
            _occupants(state, column, name, sizes[column] - unused[column]),
            kept_for.get("hold"),
            "spare" in kept_for,
            kept_for.get("maintenance"),
            health.evidence,
            kept_for.get("booking"),
            picked.get(column),
            health.verdict,
            state.node_health.faulty_at(name, now) if health.evidence else None,
        )
    return usages


def _condition(node: Node, health: Health) -> NodeState:
    if not node.ready:
        return NodeState.NOT_READY
    if health.verdict is Verdict.FAULTY:
        return NodeState.FAULTY
    if node.cordoned:
        return NodeState.CORDONED
    return NodeState.READY if health.verdict is Verdict.HEALTHY else NodeState.SUSPECT


def _occupants(state: State, column: int, name: str, used: int) -> tuple[Occupant, ...]:
    promised = state.gangs_on.get(column, {})
    found = []
    for key, admitted in promised.items():
        gpus = admitted.load[column].get(GPUS, 0)
        found.append(Occupant(admitted.gang.ref, gpus, key, admitted.queue))
        used -= gpus
    for pod in state.pods_on.get(name, {}).values() if used > 0 else ():
        covered = pod.gang in promised and pod.state is PodState.RUNNING
        if not (covered or pod.verification) and (gpus := count_gpus(pod.requests)):
            found.append(Occupant(pod.key, gpus))
    return tuple(sorted(found, key=lambda each: (-each.gpus, each.name)))


def _members(state: State, topology: Topology, usages: dict[str, NodeUsage]) -> list[_Member]:
    """The labelled nodes that its flavors select; all of them, while no flavor names it."""
    flavors = state.config.flavors.values()
    wanted = [each.node_labels.items() for each in flavors if each.topology == topology.name]
    tree = state.fit_cache.tree(topology.levels)
    members = []
    for path, column in zip(tree.paths, tree.columns.tolist(), strict=True):
        node = state.ledger.nodes[column]
        if node and (not wanted or any(labels <= node.labels.items() for labels in wanted)):
            members.append((path[: tree.rack_depth], usages[node.name]))
    return members


def _topology_map(
    name: str | None, levels: tuple[str, ...], members: list[_Member], gpus: int | None
) -> TopologyMap:
    root = _domain(levels, (), members)
    by_level: dict[str | None, list[_Group]] = defaultdict(list)
    for domain in root.walk():
        if domain.level or not levels or gpus:
            by_level[domain.level].append((domain.path, domain.all_nodes()))
    by_level[HOSTNAME] = [((*path, usage.name), (usage,)) for path, usage in members]
    slots: list[Slots] = []
    for level, groups in reversed(by_level.items()):
        sizes = [size for _, group in groups if (size := sum(usage.gpus for usage in group))]
        if gpus and gpus <= max(sizes, default=0):
            slots.append(_slots(level, groups, gpus))
        elif sizes and not gpus:
            size = _usual_job(sizes, whole=level == HOSTNAME)
            if not slots or size > slots[-1].gpus:
                slots.append(_slots(level, groups, size))
    return TopologyMap(name, levels, root, tuple(slots))


def _domain(levels: tuple[str, ...], path: tuple[str, ...], members: list[_Member]) -> Domain:
    depth = len(path)
    level = levels[depth - 1] if depth else None
    if depth == len(levels):
        nodes = tuple(usage for _, usage in members)
        gpus, free = sum(each.gpus for each in nodes), sum(each.free for each in nodes)
        return Domain(level, path, gpus, free, nodes=nodes)
    inside = tuple(
        _domain(levels, (*path, value), list(group))
        for value, group in groupby(members, key=lambda member: member[0][depth])
    )
    return Domain(level, path, sum(d.gpus for d in inside), sum(d.free for d in inside), inside)


def _usual_job(sizes: Iterable[int], *, whole: bool) -> int:
    """The commonest domain's GPUs. Jobs come in powers of two, so 72 holds one of 64."""
    size = max(Counter(sizes).items(), key=lambda item: (item[1], item[0]))[0]
    return size if whole else 1 << (size.bit_length() - 1)


def _slots(level: str | None, groups: Iterable[_Group], size: int) -> Slots:
    stranded = left_over = 0
    room = []
    behind: Counter[str] = Counter()
    blame: dict[str, float] = defaultdict(float)
    for path, group in groups:
        free = sum(usage.free for usage in group)
        if not free:
            continue
        now, drained = _fits(group, size)
        if now:
            room.append(Room(path, now))
        idle = free - now * size
        if drained == now:
            left_over += idle
        elif idle:
            stranded += idle
            jobs = {t.name for usage in group if _open(usage) for t in usage.tenants if t.gpus}
            for job in jobs:
                behind[job] += idle
                blame[job] += idle / len(jobs)
    worst = sorted(behind, key=lambda job: (-blame[job], job))
    fragmenting = tuple(FragmentingJob(job, behind[job]) for job in worst)
    count = sum(each.count for each in room)
    return Slots(level, size, count, stranded, left_over, fragmenting, tuple(room))


def _fits(group: Sequence[NodeUsage], size: int) -> tuple[int, int]:
    """Slots now, and with nothing running. A job larger than a node takes whole nodes."""
    now = drained = idle = usable = 0
    for usage in filter(_open, group):
        if usage.gpus >= size:
            now += usage.free // size
            drained += usage.gpus // size
        else:
            idle += usage.gpus if usage.free == usage.gpus else 0
            usable += usage.gpus
            # What a job leaves over on its last node is of no use to the next.
            if idle >= size:
                now, idle = now + 1, 0
            if usable >= size:
                drained, usable = drained + 1, 0
    return now, drained


def _open(usage: NodeUsage) -> bool:
    restricted = usage.held_for or usage.spare or usage.maintenance or usage.booking
    return usage.state is NodeState.READY and not restricted
