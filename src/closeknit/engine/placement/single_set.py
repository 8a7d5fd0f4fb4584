"""Place one pod set: in the tightest part of the tree, or else where it does least harm.

Harm is counted in whole nodes, those with every GPU free. Breaking one costs as many as it had
whole neighbours in its rack, so large free domains are broken last.
"""

from collections import deque
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from closeknit.engine.nodes.ledger import Ints, Mask
from closeknit.engine.nodes.topology_tree import Tree
from closeknit.engine.placement.multi_rack import Splitter
from closeknit.engine.placement.request import Counts, Shape, capacities

_DIGIT = 256


@dataclass
class PlacementInput:
    """One pod set's view of a tree. Arrays have an entry for each node."""

    tree: Tree
    fit: Ints
    clean: Ints | None
    """What fits on favoured nodes without evicting a verification pod. None where all does."""
    free_gpus: Ints
    whole: Mask
    wants_gpus: bool

    @cached_property
    def whole_by_rack(self) -> Ints:
        return self.tree.total(self.tree.rack_depth, self.whole.astype(np.int64))

    def crowding(self, racks: Ints) -> list[Ints]:
        """Sort keys that put the fullest rack first, and then that in the fullest block."""
        tree = self.tree
        firsts = tree.bounds[tree.rack_depth][racks]
        return [
            tree.total(depth, self.free_gpus)[tree.owners[depth][firsts]]
            for depth in range(tree.rack_depth, 0, -1)
        ]


def narrowed(inputs: PlacementInput, fit: Ints) -> PlacementInput:
    return replace(
        inputs, fit=fit, clean=None if inputs.clean is None else np.minimum(inputs.clean, fit)
    )


def place(inputs: PlacementInput, shape: Shape) -> Counts | None:
    """For whole slices. None only where no valid placement exists."""
    tree = inputs.tree
    if not tree.size:
        return None
    room = capacities(tree, inputs.fit, shape)
    if not _any_holds(room[shape.required], shape.count):
        return None
    by_node = shape.count > 1 and tree.node_depth in (shape.required, shape.preferred)
    if by_node and room[-1].max() >= shape.count:
        inputs.fit = inputs.fit * (inputs.fit >= shape.count)
        if inputs.clean is not None:
            inputs.clean = inputs.clean * (inputs.clean >= shape.count)
        room = capacities(tree, inputs.fit, shape)
    clean = None if inputs.clean is None else capacities(tree, inputs.clean, shape)
    if shape.scatter:
        return _scatter(inputs, shape, clean if clean and clean[0][0] >= shape.count else room)
    top = next(d for d in range(tree.rack_depth, -1, -1) if _any_holds(room[d], shape.count))
    clean_racks = clean[-2] if clean else None
    if top == tree.rack_depth:
        racks = {_best_rack(inputs, shape.count, room, clean_racks): shape.count}
    else:
        racks = Splitter(tree, shape, room, clean_racks, top).racks()
    counts: Counts = {}
    for rack, need in racks.items():
        span = tree.span(tree.rack_depth, rack)
        rest = room[-1][span]
        if clean:
            first = min(need, int(clean[-1][span].sum()))
            _fill_rack(inputs, span, clean[-1][span], first, counts)
            rest, need = rest - clean[-1][span], need - first
        _fill_rack(inputs, span, rest, need, counts)
    return dict(sorted(counts.items()))


def _any_holds(room: Ints, count: int) -> bool:
    return bool(room[room.argmax()] >= count)  # On short arrays, `max` takes four times as long.


def _best_rack(inputs: PlacementInput, need: int, room: list[Ints], clean: Ints | None) -> int:
    tree = inputs.tree
    racks = (room[-2] >= need).nonzero()[0]
    if len(racks) == 1:
        return int(racks[0])
    starts = tree.bounds[tree.rack_depth][:-1]
    largest = np.maximum.reduceat(room[-1], starts)[racks]
    # A GPU gang takes the fewest nodes, so one broken node at most spares it a whole one.
    gather = np.maximum if inputs.wants_gpus else np.add
    on_broken = gather.reduceat(room[-1] * ~inputs.whole, starts)[racks]
    whole = inputs.whole_by_rack[racks]
    broken = np.minimum(whole, -(np.minimum(on_broken - need, 0) // largest))
    keys = [broken * (2 * whole - broken - 1), -(-need // largest), broken]
    if not inputs.wants_gpus:
        keys.insert(1, broken)
    if clean is not None:
        keys.insert(0, np.maximum(0, need - clean[racks]))
    return int(racks[np.lexsort([*keys, *inputs.crowding(racks), room[-2][racks]][::-1])[0]])


def _fill_rack(inputs: PlacementInput, span: slice, room: Ints, need: int, counts: Counts) -> None:
    if not need:
        return
    sizes = room.tolist()
    whole, free = inputs.whole[span].tolist(), inputs.free_gpus[span].tolist()
    nodes = [i for i, size in enumerate(sizes) if size]
    nodes.sort(key=lambda i: (whole[i], free[i], sizes[i]))
    if not inputs.wants_gpus and sum(sizes[i] for i in nodes if not whole[i]) >= need:
        nodes = [i for i in nodes if not whole[i]]
    for node in _fewest_nodes(nodes, sizes, need):
        take = min(need, sizes[node])
        counts[span.start + node] = counts.get(span.start + node, 0) + take
        need -= take


def _fewest_nodes(nodes: list[int], sizes: list[int], need: int) -> list[int]:
    """As few as possible, and among those the earliest in `nodes`, in that order."""
    if need == 1:
        return nodes[:1]
    by_size: dict[int, deque[int]] = {}
    for rank, node in enumerate(nodes):
        by_size.setdefault(sizes[node], deque()).append(rank)
    largest, slack = [], -need
    for size in sorted((sizes[node] for node in nodes), reverse=True):
        if slack >= 0:
            break
        largest.append(size)
        slack += size
    chosen = []
    for size in largest:
        _, taken = min((q[0], s) for s, q in by_size.items() if q and s >= size - slack)
        chosen.append(by_size[taken].popleft())
        slack -= size - taken
    return [nodes[rank] for rank in sorted(chosen)]


def _scatter(inputs: PlacementInput, shape: Shape, room: list[Ints]) -> Counts:
    tree = inputs.tree
    harm = harm_by_node(inputs, room[-1])
    counts: Counts = {}

    def fill(span: slice, need: int, layers: tuple[tuple[int, int], ...]) -> None:
        depth = layers[0][0] if layers else tree.node_depth
        domains = tree.within(depth, span)
        keys = harm[span]
        if depth < tree.node_depth:
            starts = tree.bounds[depth][domains.start : domains.stop] - span.start
            keys = np.minimum.reduceat(keys, starts)
        sizes = room[depth][domains.start : domains.stop]
        roomy = np.flatnonzero(sizes)
        if len(roomy) > need:
            roomy = roomy[np.argpartition(keys[roomy], need - 1)[:need]]
        for index in roomy[np.argsort(keys[roomy])].tolist():
            take = min(need, int(sizes[index]))
            if depth == tree.node_depth:
                counts[domains[index]] = take
            else:
                fill(tree.span(depth, domains[index]), take, layers[1:])
            if not (need := need - take):
                return

    fill(slice(0, tree.size), shape.count, shape.layers)
    return dict(sorted(counts.items()))


def harm_by_node(inputs: PlacementInput, room: Ints) -> Ints:
    """A distinct key for each node: the lowest is the least harmful place for a pod."""
    tree = inputs.tree
    racks = np.arange(len(inputs.whole_by_rack))
    ranks = np.argsort(np.lexsort([*inputs.crowding(racks)[::-1], inputs.whole_by_rack]))
    # A pod without GPUs cannot strand any on a node that has none free.
    harm: Ints = inputs.whole.astype(np.int64) + (inputs.free_gpus > 0)
    if inputs.clean is not None:
        harm += 3 * (inputs.clean == 0)
    harm += 6 * (room == 0)
    harm = harm * len(racks) + ranks[tree.owners[tree.rack_depth]]
    harm = harm * _DIGIT + np.minimum(inputs.free_gpus, _DIGIT - 1)
    harm = harm * _DIGIT + np.minimum(room, _DIGIT - 1)
    return harm * tree.size + tree.bounds[-1][:-1]
