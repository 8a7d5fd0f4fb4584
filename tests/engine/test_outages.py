"""Many nodes stop being Ready at once."""

import pytest
from msgspec.structs import replace
from world import World

from closeknit.model import FrozenMap, Verdict

ZONE = "topology.kubernetes.io/zone"


def set_ready(world, nodes, ready):
    world.put(*(replace(world.engine.node(each.name), ready=ready) for each in nodes))
    world.step()


def failed(world):
    health = {each.name: world.engine.health(each.name, world.now) for each in world.engine.nodes()}
    return [name for name, each in health.items() if each.verdict is Verdict.FAULTY]


@pytest.mark.parametrize(
    ("size", "down", "given_up"),
    [
        (1, 1, 0),
        (2, 2, 0),
        (3, 2, 2),
        (4, 3, 0),
        (20, 10, 10),
        (20, 11, 0),
        (60, 59, 7),
        (60, 60, 0),
    ],
)
def test_nodes_are_given_up_on_as_kubernetes_would(size, down, given_up):
    world = World([[8] * size])
    set_ready(world, world.engine.nodes()[:down], False)
    world.step(1000)
    assert len(failed(world)) == given_up


def test_a_whole_zone_fails_beside_a_healthy_one():
    world = World([[8] * 4, [8]])
    lost = world.engine.nodes()[:4]
    world.put(*(replace(each, labels=FrozenMap({**each.labels, ZONE: "b"})) for each in lost))
    set_ready(world, lost, False)
    world.step(300)
    assert len(failed(world)) == 4


def test_a_partition_moves_nothing_even_as_its_nodes_come_back_one_by_one():
    world = World([[8] * 6])
    world.run("train", ["r0-n4", "r0-n5"])
    nodes = world.engine.nodes()
    set_ready(world, nodes, False)
    assert world.step(86_400) == []
    for each in nodes[:5]:
        set_ready(world, [each], True)
        world.step(10)
    assert (world.nodes("train"), world.evicted) == (["r0-n4", "r0-n5"], [])
    world.step(300)
    assert failed(world) == ["r0-n5"] and "r0-n5" not in world.nodes("train")


def test_a_node_that_failed_before_an_outage_stays_failed():
    world = World([[8] * 6])
    first, *rest = world.engine.nodes()
    set_ready(world, [first], False)
    world.step(300)
    set_ready(world, rest, False)
    world.step(1000)
    assert failed(world) == [first.name]
