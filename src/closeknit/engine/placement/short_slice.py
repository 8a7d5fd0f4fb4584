"""Place a pod set whose last slice is short: the whole slices first, and then the rest nearby.

Whole slices leave each domain the same remainder wherever they go, so the two steps miss no
placement. They could use a domain too many, so a few sets of domains are compared.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from msgspec.structs import replace as reshape

from closeknit.engine.nodes.ledger import Ints, Mask
from closeknit.engine.nodes.topology_tree import Tree
from closeknit.engine.placement.request import Counts, Shape, capacities
from closeknit.engine.placement.single_set import PlacementInput, narrowed, place

_HOMES_TRIED = 4


def place_with_short_slice(inputs: PlacementInput, shape: Shape) -> Counts | None:
    """Like `place`, for any number of pods."""
    if not shape.short_slice:
        return place(inputs, shape)
    tree = inputs.tree
    if not tree.size:
        return None
    room = capacities(tree, inputs.fit, shape)
    if room[shape.required].max() < shape.count:
        return None
    depth = shape.layers[0][0]
    if not shape.scatter and room[depth].max() >= shape.count:
        # Inside one domain of their level, the slices may lie in any way.
        inner = reshape(shape, required=max(depth, shape.required), layers=shape.layers[1:])
        return place_with_short_slice(inputs, inner)
    scopes = (narrowed(inputs, inputs.fit * scope) for scope in _scopes(inputs, shape, room))
    found = filter(None, (_in_two_steps(each, shape) for each in scopes))
    return min(found, key=lambda counts: tree.spread(list(counts)))


def short_slice_last(tree: Tree, shape: Shape, counts: Counts) -> Counts:
    """The same placement in rank order, which ends in the domain of the short slice."""
    pods, last = _dense(tree, counts), None
    for depth, size in shape.layers:
        partly = np.flatnonzero(tree.total(depth, pods) % size)
        last = (depth, int(tree.bounds[depth][partly[0]])) if len(partly) else last
    if last is None:
        return counts
    owners, at = tree.owners[: last[0] + 1], last[1]
    return dict(sorted(counts.items(), key=lambda item: [o[item[0]] == o[at] for o in owners]))


def _scopes(inputs: PlacementInput, shape: Shape, room: list[Ints]) -> Iterator[Mask]:
    """Sets of nodes to place within. The first always works."""
    tree, (depth, size) = inputs.tree, shape.layers[0]
    tightest = shape.required if shape.scatter else depth - 1
    top = next(at for at in range(tightest, -1, -1) if room[at].max() >= shape.count)
    roomy = np.flatnonzero(room[top] >= shape.count)
    yield tree.owners[top] == roomy[room[top][roomy].argmin()]
    if shape.scatter:
        return
    # A domain with room for the short slice after its whole ones is as good as one with a further
    # whole slice. So let one such domain pretend, and see where a rounded-up gang would go.
    homes = tree.bounds[depth][np.flatnonzero(room[depth] % size)]
    homes = homes[np.isin(tree.owners[top][homes], roomy)]
    level = min(depth, tree.rack_depth)  # Two nodes of one rack would give the same answer.
    domains, firsts = np.unique(tree.owners[level][homes], return_index=True)
    homes = homes[firsts[np.argsort(-room[level][domains], kind="stable")]]
    rounded = reshape(shape, count=shape.count - shape.short_slice + size)
    for home in [None, *homes[:_HOMES_TRIED]]:
        fit = inputs.fit.copy()
        if home is not None:
            fit[home] += size
        if counts := place(replace(inputs, fit=fit), rounded):
            yield np.isin(tree.owners[depth], tree.domains(depth, list(counts)))


def _in_two_steps(inputs: PlacementInput, shape: Shape) -> Counts | None:
    tree, (depth, _) = inputs.tree, shape.layers[0]
    whole = shape.count - shape.short_slice
    first = place(replace(inputs), reshape(shape, count=whole)) if whole else {}
    if first is None:
        return None
    pods = _dense(tree, first)
    rest = Shape(shape.short_slice, required=depth, layers=shape.layers[1:])
    for at in range(depth if first else 0, -1, -1):
        near = np.isin(tree.owners[at], tree.domains(at, list(first))) if first else True
        if last := place_with_short_slice(narrowed(inputs, (inputs.fit - pods) * near), rest):
            pods += _dense(tree, last)
            return {int(position): int(pods[position]) for position in np.flatnonzero(pods)}
        if at <= shape.required:
            break
    return None


def _dense(tree: Tree, counts: Counts) -> Ints:
    pods = np.zeros(tree.size, np.int64)
    pods[list(counts)] = list(counts.values())
    return pods
