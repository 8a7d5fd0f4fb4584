from fractions import Fraction

import pytest
from msgspec.structs import replace
from world import World, pods, quotas

from closeknit.model import (
    Admission,
    Cause,
    Cohort,
    Flavor,
    FrozenMap,
    Fungibility,
    LocalQueue,
    NodeFilter,
    Preempt,
    Preemption,
    QuotaShort,
    StopPolicy,
    Strategy,
)


def roomy(**policy):
    return World([[8] * 8], **policy)


def most_gpus(world, queue):
    """Submit one-GPU jobs until one waits."""
    return next(n for n in range(99) if not world.submit(f"{queue}{n}", pods(1, 1), queue=queue))


@pytest.mark.parametrize(
    ("borrower", "lender", "expected"),
    [({}, {}, 12), ({"borrowing_limit": 3}, {}, 7), ({}, {"lending_limit": 2}, 6)],
)
def test_borrowing_and_lending_limits(borrower, lender, expected):
    world = roomy()
    world.queue("a", 4, cohort="c", limits=borrower)
    world.queue("b", 8, cohort="c", limits=lender)
    assert most_gpus(world, "a") == expected
    assert most_gpus(world, "b") == 12 - expected
    [usage] = [u for u in world.engine.queue_status("a").usage if u.resource != "cpu"]
    assert (usage.total, usage.borrowed) == (expected, expected - 4)


def test_cohorts_nest_add_quota_and_limit_their_subtree():
    world = roomy()
    world.put(Cohort("root", None, quotas({"gpu": 20})))
    world.put(Cohort("left", "root", quotas({"gpu": 2}, borrowing_limit=5)))
    world.queue("a", 1, cohort="left")
    world.queue("b", 0, cohort="root")
    assert (most_gpus(world, "a"), most_gpus(world, "b")) == (8, 15)


def test_a_cohort_cycle_stops_admissions_and_touches_no_running_job():
    world = roomy()
    world.queue("a", 16, cohort="x")
    world.submit("first", pods(1), queue="a")
    world.put(Cohort("x", "y"), Cohort("y", "x"))
    assert world.submit("second", pods(1), queue="a") is None
    assert "spec.parentName" in world.refusal("second").message()
    assert world.nodes("first")


def test_more_than_the_queue_can_ever_have_is_never():
    world = roomy()
    world.queue("q", 16)
    world.submit("a", pods(1))
    world.submit("later", pods(2))
    world.submit("never", pods(3))
    reasons = [
        (world.refusal(name).reason, world.refusal(name).never) for name in ("later", "never")
    ]
    assert reasons == [("WaitingForQuota", False), ("ExceedsMaxQuota", True)]


@pytest.mark.parametrize(
    ("fungibility", "flavor"),
    [(Fungibility(), "gpu"), (Fungibility(stop_when_borrowing=False), "second")],
)
def test_borrowing_the_first_flavor_or_owning_the_second(fungibility, flavor):
    world = roomy()
    world.put(Flavor("second", topology="fabric"))
    world.queue("a", {"gpu": 0, "second": 8}, cohort="c", fungibility=fungibility)
    world.queue("b", 8, cohort="c")
    world.submit("job", pods(1), queue="a")
    assert set(world.engine.admission("job").quota.pod_sets[0].flavors.values()) == {flavor}


@pytest.mark.parametrize(("stop", "victims"), [(False, []), (True, ["low"])])
def test_preempting_on_the_first_flavor_or_fitting_the_second(stop, victims):
    world = roomy()
    world.put(Flavor("second", topology="fabric"))
    world.queue(
        "q",
        {"gpu": 8, "second": 8},
        fungibility=Fungibility(stop_when_preempting=stop),
        preemption=Preemption(within_queue=Preempt.LOWER_PRIORITY),
    )
    world.submit("low", pods(1))
    assert world.submit("high", pods(1), priority=1)
    assert world.victims() == victims


@pytest.mark.parametrize(
    ("strategy", "passes"), [(Strategy.BEST_EFFORT, True), (Strategy.STRICT, False)]
)
def test_only_best_effort_lets_a_later_job_pass(strategy, passes):
    world = World([[8, 8, 8]])
    world.queue("q", strategy=strategy)
    world.submit("a", pods(1))
    world.submit("big", pods(3))
    assert bool(world.submit("small", pods(1))) == passes
    assert world.submit("urgent", pods(1), priority=1)
    if not passes:
        assert "behind ns/big" in world.refusal("small").message()


def test_strict_per_flavor_lets_a_job_pass_only_on_another_flavor():
    world = World([[8, 8], [8]])
    world.put(*(Flavor(name, FrozenMap(rack=name), topology="fabric") for name in ("r0", "r1")))
    world.queue("q", {"r0": 16, "r1": 8}, strategy=Strategy.STRICT_PER_FLAVOR)

    def on(flavor, count):
        pod_set = pods(count)
        return replace(pod_set, nodes=replace(pod_set.nodes, selector=FrozenMap(rack=flavor)))

    world.submit("running", on("r0", 1))
    assert world.submit("first", on("r0", 2)) is None
    assert world.submit("overtaker", on("r0", 1)) is None
    assert world.submit("elsewhere", on("r1", 1)) == ["r1-n0"]
    world.finish("first")
    assert world.nodes("overtaker")


def test_a_queue_within_its_quota_goes_before_a_borrower():
    world = World([[8]])
    world.queue("a", 0, cohort="c")
    world.queue("b", 8, cohort="c")
    world.add("borrower", pods(1), queue="a", priority=5)
    assert world.submit("owner", pods(1), queue="b")


def test_fair_sharing_admits_by_weight():
    world = roomy(fair_sharing=True)
    world.queue("lender", 12, cohort="c")
    for name, weight in (("a", 1), ("b", 2)):
        world.queue(name, 0, cohort="c", weight=Fraction(weight))
        for index in range(12):
            world.add(f"{name}{index}", pods(1, 1), queue=name)
    world.step()
    statuses = [world.engine.queue_status(name) for name in "ab"]
    assert [(s.admitted, s.share) for s in statuses] == [(4, Fraction(1, 3)), (8, Fraction(1, 3))]


def test_hold_stops_admissions_and_drain_evicts():
    world = roomy()
    world.submit("a", pods(1))
    world.queue("q", stop=StopPolicy.HOLD)
    assert world.submit("b", pods(1)) is None and world.nodes("a")
    assert world.refusal("b").reason == "Suspended"
    world.queue("q")
    world.put(LocalQueue("ns", "q", "q", StopPolicy.HOLD_AND_DRAIN))
    world.step()
    assert [victim.cause for victim in world.evicted] == [Cause.LOCAL_QUEUE_STOPPED]
    world.queue("q")
    assert len(world.step()) == 2


def test_a_gang_in_backoff_lets_others_pass_and_returns_on_time():
    world = roomy()
    world.queue("q", strategy=Strategy.STRICT)
    assert world.submit("a", pods(1), not_before=60) is None
    assert world.submit("b", pods(1))
    assert world.engine.next_wake() == 60
    world.step(60)
    assert world.nodes("a")


def test_a_reservation_without_a_placement_takes_quota_and_no_node():
    world = World([[8, 8]])
    world.queue("q", 8)
    world.run("held", ["r0-n0"])
    gang, whole = world.engine.gang("held"), world.engine.admission("held")
    world.engine.put_gang(gang, Admission(whole.quota))
    assert not world.submit("next", pods(1))
    assert isinstance(world.refusal("next"), QuotaShort)
    assert len(world.engine.idle_nodes(NodeFilter())) == 2

    world.engine.put_gang(gang, whole)
    assert len(world.engine.idle_nodes(NodeFilter())) == 1
    world.engine.check()
