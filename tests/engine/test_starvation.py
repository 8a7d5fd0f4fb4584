"""A hold lets a gang in only if its owner can get rid of it, and follows edits of running gangs."""

import pytest
from msgspec.structs import replace
from world import GPU, World, node, pods

from closeknit.model import (
    HOSTNAME,
    ClusterQueue,
    Defragmentation,
    DisruptionBudget,
    FrozenMap,
    MaintenanceWindow,
    Preempt,
    Preemption,
    Quota,
    Requirement,
    Reservation,
    ResourceGroup,
    Selector,
)
from closeknit.model.pod_constraints import PodQuery, PodRules, PodTerm

HOUR = 3600
RECOMMENDED = {"reservation": Reservation(after=0), "defragmentation": Defragmentation(True)}
CACHE = FrozenMap(app="cache")


def held():
    """A rack of two with a peer on one node, which `big` holds."""
    world = World([[8, 8]], **RECOMMENDED)
    world.queue("other")
    world.run("peer", ["r0-n0"], priority=5)
    world.submit("big", pods(2), priority=5)
    assert world.engine.hold("big").nodes == ("r0-n0", "r0-n1")
    world.now += 1
    return world


@pytest.mark.parametrize("shield", ["bare", "do not evict", "budget", "affinity"])
def test_a_gang_that_the_owner_could_not_evict_stays_off_held_nodes(shield):
    query = PodQuery(Selector((Requirement("app", "In", ("cache",)),)), ("ns",))
    if shield == "affinity":
        world = World([[8, 8]], **RECOMMENDED)
        world.queue("other")
        world.run("cache", ["r0-n0"], 0, cpu=1, pod_labels=CACHE)
        world.run("peer", ["r0-n0"], priority=5)
        world.submit("big", replace(pods(2), rules=PodRules((PodTerm("rack", query),))), priority=5)
    else:
        world = held()
    if shield == "budget":
        world.put(DisruptionBudget("ns", "keep", query.selector, 0))
    fields = {"recreated": shield != "bare", "do_not_evict": shield == "do not evict"}
    assert not world.submit("small", pods(1), queue="other", pod_labels=CACHE, **fields)
    world.finish("peer")
    assert world.nodes("big") and not world.evicted


def test_a_bare_pod_does_not_keep_a_like_job_off_held_nodes():
    world = held()
    assert not world.submit("bare", pods(1), queue="other", recreated=False)
    assert world.submit("job", pods(1), queue="other")
    world.finish("peer")
    assert world.nodes("big") and world.victims() == ["job"]


@pytest.mark.parametrize("queue", ["q", "other"])
def test_held_quota_is_not_lent_to_a_gang_that_only_defragmentation_could_evict(queue):
    world = World([[8, 8], [8]], **RECOMMENDED)
    world.queue("q", 16, cohort="c")
    world.queue("other", 0, cohort="c")
    world.queue("apart")
    world.run("peer", ["r0-n0"], priority=5, queue="apart")
    world.submit("big", pods(2, required="rack"), priority=5)
    assert not world.submit("small", pods(1), queue=queue)
    world.finish("peer")
    assert world.nodes("big")


def test_an_evictable_gang_that_could_reclaim_from_the_owner_stays_off_held_nodes():
    world = World([[8, 8]], reservation=Reservation(after=0))
    world.queue("q", 0, cohort="c")
    world.queue("lender", 64, cohort="c", preemption=Preemption(reclaim=Preempt.ANY))
    world.queue("apart")
    world.run("peer", ["r0-n0"], queue="apart")
    world.submit("big", pods(2), priority=5)
    assert not world.submit("guest", pods(1), queue="lender", evictable=True)
    assert world.finish("peer")[0].gang.name == "big"


def edit(world, name, *, at=None, **fields):
    admission = world.engine.admission(name)
    if at is not None:
        admission = replace(admission, quota=replace(admission.quota, at=at))
    world.engine.put_gang(replace(world.engine.gang(name), **fields), admission)
    world.step()


def test_a_time_limit_added_to_a_running_job_earns_a_large_gang_its_hold():
    world = World([[8, 8]], reservation=Reservation(after=0, max_open_ended_gpus=8))
    world.run("endless", ["r0-n0"])
    world.submit("big", pods(2))
    assert world.engine.hold("big") is None
    edit(world, "endless", time_limit=HOUR)
    assert world.engine.hold("big").expected_start == HOUR


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("a", {"time_limit": 9 * HOUR}),
        ("a", {"time_limit": None}),
        ("a", {"at": 2 * HOUR}),
        ("b", {"time_limit": 60}),
    ],
)
def test_a_hold_moves_when_an_edit_makes_another_rack_end_first(name, change):
    world = World([[8, 8]] * 2, reservation=Reservation(after=0))
    world.run("a", ["r0-n0"], time_limit=HOUR)
    world.run("b", ["r1-n0"], time_limit=2 * HOUR)
    world.submit("big", pods(2, required="rack"))
    assert world.engine.hold("big").domains == ("r0",)
    edit(world, name, **change)
    assert world.engine.hold("big").domains == ("r1",)


def test_a_limit_extended_into_an_open_maintenance_window_is_noticed():
    window = MaintenanceWindow("firmware", FrozenMap(rack="r0"), HOUR, 2 * HOUR, evict=True)
    world = World([[8]], maintenance=(window,))
    world.run("job", ["r0-n0"], time_limit=HOUR)
    world.step(HOUR)
    edit(world, "job", time_limit=3 * HOUR)
    assert world.victims() == ["job"]


@pytest.mark.parametrize("resource", ["cpu", "memory", "example.com/nic"])
@pytest.mark.parametrize("short_of", ["room", "quota"])
def test_a_one_gpu_gang_is_not_starved_of_another_resource(resource, short_of):
    world = World([[8]], reservation=Reservation(after=0))
    world.engine.remove(world.engine.node("r0-n0"))
    room, quota = (4, 99) if short_of == "room" else (99, 4)
    box = node("box", labels={"rack": "r0", HOSTNAME: "box"})
    limits = Quota("gpu", GPU, 8), Quota("gpu", resource, quota)
    groups = (ResourceGroup((GPU, resource), ("gpu",), limits),)
    world.put(replace(box, allocatable=FrozenMap({GPU: 8, resource: room})))
    world.put(ClusterQueue("q", groups, Selector()))
    small = replace(pods(1), requests=FrozenMap({resource: 2}))
    world.submit("s0", small)
    world.submit("wide", replace(small, requests=FrozenMap({GPU: 1, resource: 4})))
    assert not world.submit("s1", small)
    world.finish("s0")
    assert world.nodes("wide")


def test_a_gang_that_lacks_only_its_one_gpu_gets_no_hold():
    world = World([[8]], reservation=Reservation(after=0))
    world.submit("full", pods(1))
    world.submit("one", pods(1, 1, cpu=1000))
    assert world.engine.hold("one") is None
    assert world.submit("cpu", pods(1, 0, cpu=1000))
