"""Place a gang where the pods that will follow it would fit too. Nothing is reserved for them."""

from bisect import bisect_left
from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from closeknit.engine.placement.multi_set import Placed, gang_fits, place_gang
from closeknit.engine.placement.node_set import NodeSet
from closeknit.engine.placement.request import PodSetRequest


def with_room_for(
    followers: Mapping[str, int], node_set: NodeSet, requests: Sequence[PodSetRequest]
) -> Placed | None:
    """None where no follower would fit, or where closeness does not matter."""
    if all(request.shape.scatter for request in requests):
        return None

    def grown(most: int) -> list[PodSetRequest]:
        return [_grown(each, min(most, followers.get(each.name, 0))) for each in requests]

    sizes = range(1, max(followers.values()) + 1)
    most = bisect_left(sizes, True, key=lambda size: not gang_fits(node_set, grown(size)))
    roomy = place_gang(node_set, grown(most)) if most else None
    if roomy is None:
        return None
    columns = [c for r in requests for c in node_set.tree(r).columns[list(roomy[r.name])].tolist()]
    return place_gang(node_set.only(columns), requests)


def _grown(request: PodSetRequest, more: int) -> PodSetRequest:
    shape = request.shape
    return replace(
        request, shape=replace(shape, count=shape.count + more - more % shape.granule(0))
    )
