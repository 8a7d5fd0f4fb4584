"""Place a gang where the pods that will follow it would fit too. Nothing is booked for them."""

from bisect import bisect_left
from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from closeknit.engine.placement.multi_set import Placed, gang_fits, place_gang
from closeknit.engine.placement.node_set import Ground
from closeknit.engine.placement.request import Demand


def with_room_for(
    followers: Mapping[str, int], ground: Ground, demands: Sequence[Demand]
) -> Placed | None:
    """None where no follower would fit, or where closeness does not matter."""
    if all(demand.shape.scatter for demand in demands):
        return None

    def grown(most: int) -> list[Demand]:
        return [_grown(each, min(most, followers.get(each.name, 0))) for each in demands]

    sizes = range(1, max(followers.values()) + 1)
    most = bisect_left(sizes, True, key=lambda size: not gang_fits(ground, grown(size)))
    roomy = place_gang(ground, grown(most)) if most else None
    if roomy is None:
        return None
    columns = [c for d in demands for c in ground.tree(d).columns[list(roomy[d.name])].tolist()]
    return place_gang(ground.only(columns), demands)


def _grown(demand: Demand, more: int) -> Demand:
    shape = demand.shape
    return replace(demand, shape=replace(shape, count=shape.count + more - more % shape.granule(0)))
