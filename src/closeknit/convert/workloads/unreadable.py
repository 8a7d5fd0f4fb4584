"""Cautious stand-ins for the nodes and pods that cannot be converted."""

from contextlib import suppress

from msgspec.structs import replace

from closeknit import model
from closeknit.apis import core as wire
from closeknit.apis import kinds
from closeknit.apis.codec import ObjectError
from closeknit.apis.salvage import has_lost, is_salvaged, without_bad_amounts
from closeknit.apis.scalars import FieldError
from closeknit.convert.workloads.catalog import Catalog
from closeknit.convert.workloads.nodes_and_pods import to_bound_pod, to_node
from closeknit.model.cautions import Caution, Concern

_REQUESTS = ("spec.containers", "spec.initContainers", "spec.resources", "spec.overhead")


def refusal_warning(error: ObjectError) -> Caution:
    """The warning for an object that cannot be used, with what becomes of it."""
    outcome = "; whatever of it runs is left alone" if is_salvaged(error.kind) else ""
    if error.kind == kinds.POD:
        outcome = "; any room that it may take on its node is counted as taken"
    elif error.kind == kinds.NODE:
        outcome = "; its pods stay, and no more are placed there"
    return Caution(f"{error}{outcome} (refused)", Concern.REFUSED)


def closed_node(obj: wire.Node, problem: str, last: model.Node | None) -> model.Node:
    """A node that keeps the pods that it has, and takes no more. `last` is its last value."""
    mended, doubtful = without_bad_amounts(obj)
    node = to_node(mended)
    known = {k: v for k, v in last.allocatable.items() if k in doubtful} if last else {}
    # A Ready condition that cannot be read is no evidence of a failure.
    silent = all(each.type != "Ready" for each in node.conditions)
    return replace(
        node,
        allocatable=model.FrozenMap({**node.allocatable, **known}),
        ready=node.ready or silent,
        cordoned=True,
        problem=problem,
    )


def greedy_pod(
    pod: wire.Pod, gang: str | None, catalog: Catalog, now: float, node: model.Node | None
) -> model.BoundPod:
    """A pod that takes all of its node's supply of each resource whose amount cannot be read."""
    mended, doubtful = without_bad_amounts(pod)
    bound, supply = None, node.allocatable if node else model.NO_RESOURCES
    if not has_lost(pod, *_REQUESTS):
        with suppress(FieldError):
            bound = to_bound_pod(mended, gang, catalog, now)
    if bound is None:
        spec = wire.PodSpec(node_name=pod.spec.node_name, priority=0)
        bound, doubtful = to_bound_pod(replace(mended, spec=spec), gang, catalog, now), {*supply}
    taken = {name: amount for name, amount in supply.items() if name in doubtful - {model.PODS}}
    return replace(bound, requests=model.FrozenMap({**bound.requests, **taken}))
