"""Place a gang where the pods that will follow it would fit too. Nothing is booked for them."""

from bisect import bisect_left
from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from closeknit.engine.placement.multi_set import Placed, gang_fits, place_gang
from closeknit.engine.placement.node_set import NodeSet
from closeknit.engine.placement.request import PodSetRequest


def with_room_for(
    followers: Mapping[str, int], node_set: NodeSet, demands: Sequence[PodSetRequest]
) -> Placed | None:
    """None where no follower would fit, or where closeness does not matter."""
    if all(demand.shape.scatter for demand in demands):
        return None

    def grown(most: int) -> list[PodSetRequest]:
        return [_grown(each, min(most, followers.get(each.name, 0))) for each in demands]

    sizes = range(1, max(followers.values()) + 1)
    most = bisect_left(sizes, True, key=lambda size: not gang_fits(node_set, grown(size)))
    roomy = place_gang(node_set, grown(most)) if most else None
    if roomy is None:
        return None
    columns = [c for d in demands for c in node_set.tree(d).columns[list(roomy[d.name])].tolist()]
    return place_gang(node_set.only(columns), demands)


def _grown(demand: PodSetRequest, more: int) -> PodSetRequest:
    shape = demand.shape
    return replace(demand, shape=replace(shape, count=shape.count + more - more % shape.granule(0)))
