"""Bookings in the engine, on clusters small enough to read."""

from copy import deepcopy

import pytest
from msgspec.structs import replace
from world import LOWER, World, node, pods, racks

from closeknit.model import (
    Cause,
    FrozenMap,
    MaintenanceWindow,
    NodeCondition,
    Preempt,
    Preemption,
    Slice,
    Spares,
    Taint,
)
from closeknit.model.admission_checks import AdmissionCheck, CheckRule, CheckState
from closeknit.model.bookings import Booking
from closeknit.model.gangs import Scaling

START, END = 10_000.0, 20_000.0
FAULT = (NodeCondition("CloseknitFaulty", "True"),)


class Site(World):
    """Racks of idle nodes. Queue `q` has plenty of quota, and `team`, which books, has none."""

    def __init__(self, *sizes, **policy):
        super().__init__([[8] * size for size in sizes], **policy)
        self.queue("team", 0)

    def book(self, nodes, name="b", *, queue="team", start=START, end=END, **fields):
        self.put(Booking(name, queue, "gpu", nodes, start, end, **fields))
        self.step()
        return self.status(name)

    def status(self, name="b"):
        return next(each for each in self.engine.bookings() if each.booking.name == name)

    def picked(self, name="b"):
        return list(self.status(name).promise.nodes)

    def until(self, time):
        return self.step(time - self.now)

    def fail(self, name):
        self.put(replace(self.engine.node(name), conditions=FAULT))
        return self.step()

    def told(self):
        return {k: [n.reason for n in each] for k, each in self.engine.notices(self.now).items()}


def rack(index, size=2):
    return [f"r{index}-n{each}" for each in range(size)]


def window(label, start, end, **fields):
    return MaintenanceWindow("fw", FrozenMap({"rack": label}), start, end, **fields)


def test_a_booking_is_used_in_full_until_its_start_and_then_cleared_for_its_queue():
    site = Site(2, 2)
    site.run("big", rack(0), priority=1000)
    site.book(2, required="rack")
    assert site.picked() == rack(1)
    assert site.submit("filler", pods(2), priority=1000) == rack(1)
    assert site.submit("launch", pods(2, required="rack"), queue="team") is None
    assert site.refusal("launch").reason == "WaitingForBooking"
    assert not site.refusal("launch").never
    assert site.told() == {"filler": ["BookingAhead"]}
    assert site.engine.next_wake() == START

    site.until(START)
    assert [(each.gang.name, each.cause) for each in site.evicted] == [("filler", Cause.BOOKING)]
    assert site.nodes("launch") == rack(1) and site.engine.booking_of("launch") == "b"
    assert site.engine.queue_status("team").usage[0].total == 0
    assert "2 nodes of flavor gpu are held for Booking b" in site.explain("filler").message
    site.finish("launch")
    assert site.nodes("filler") is None
    assert "held for Booking b" in site.explain("filler").message
    assert site.engine.next_wake() == END
    site.until(END)
    assert site.nodes("filler") == rack(1) and site.status().phase == "Ended"


@pytest.mark.parametrize(
    ("fields", "reason", "words"),
    [
        ({"nodes": 3, "required": "rack"}, "TooFewNodes", "in one rack. Even with nothing running"),
        ({"nodes": 3, "slices": Slice("rack", 3)}, "TooFewNodes", "has none of them"),
        ({"nodes": 1, "queue": "nobody"}, "Misconfigured", "ClusterQueue nobody does not exist"),
        ({"nodes": 1, "required": "row"}, "Misconfigured", "has no level row"),
    ],
)
def test_one_that_cannot_be_met_alone_says_why(fields, reason, words):
    status = Site(2, 2).book(**fields)
    assert (status.phase, status.refusal.reason) == ("Refused", reason)
    assert words in status.message


def test_maintenance_and_protected_jobs_count_only_where_they_fall_in_its_period():
    site = Site(2, 2, maintenance=(window("r0", END - 1, END + 5),))
    assert site.book(3).refusal.reason == "Maintenance"
    assert site.book(4, end=END - 1).refusal is None
    site = Site(2, 2)
    site.run("timed", rack(0), do_not_evict=True, time_limit=START)
    site.run("bare", ["r1-n0"], recreated=False)
    assert "Because of ns/bare, which may not be evicted" in site.book(4).message
    site.finish("bare")
    assert site.status().phase == "Accepted"


def test_a_later_booking_may_move_an_earlier_one_but_never_displace_it():
    site = Site(3, 2)
    site.book(2, "first")
    assert racks(site.picked("first")) == {"r0": 2}
    assert site.book(3, "second", required="rack").phase == "Accepted"
    assert site.picked("first") == rack(1)
    assert site.book(1, "a-third").refusal.reason == "Conflict"
    assert site.book(5, "afterwards", start=END, end=2 * END).phase == "Accepted"
    site.now += 1
    site.fail("r1-n0")
    assert site.status("first").shortfall is None
    assert site.status("second").usable == 2


def test_it_moves_to_cheaper_nodes_but_not_onto_unwarned_jobs_at_the_last_minute():
    site = Site(2, 2, 2)
    site.run("old", rack(0), at=-90_000)
    site.run("young", rack(1))
    site.run("older", rack(2), at=-99_000)
    site.book(2, required="rack")
    assert site.picked() == rack(1)
    site.finish("older")
    assert site.picked() == rack(2) and site.told() == {}
    site.run("ancient", rack(2), at=-99_000)
    site.step()
    assert site.picked() == rack(1)
    site.until(START - 60)
    site.engine.remove_gang("old")
    site.run("newborn", rack(0))
    site.until(START)
    assert site.victims() == ["young"]


def test_it_prefers_one_eviction_to_several_and_a_small_victim_to_a_giant():
    site = Site(4, 4)
    site.run("wide", rack(0, 4))
    for name in rack(1, 4):
        site.run(name, [name])
    assert site.book(4).evicts == ("ns/wide",)
    site.engine.remove(site.status().booking)
    assert len(site.book(1, "c").evicts) == 1 and racks(site.picked("c")) == {"r1": 1}


def test_jobs_that_would_overrun_go_elsewhere_and_only_protected_ones_are_kept_off():
    site = Site(2, 3)
    site.book(2, required="rack")
    booked = site.picked()
    assert not set(site.submit("open", pods(2, required="rack"))) & set(booked)
    assert site.submit("precious", pods(2), do_not_evict=True) is None
    assert site.submit("bare", pods(2), recreated=False) is None
    message = site.explain("precious").message
    assert "from 1970-01-01 02:46:40 UTC" in message and "With a time limit that ends by" in message
    assert site.submit("timed", pods(2), do_not_evict=True, time_limit=START)


def test_a_job_refused_for_a_distant_window_is_told_its_start_and_the_remedy():
    site = Site(2, maintenance=(window("r0", 30 * 86400, 31 * 86400),))
    site.run("early", ["r0-n0"])
    assert site.submit("late", pods(1)) is None
    message = site.explain("late").message
    assert "window fw from 1970-01-31 00:00:00 UTC" in message
    assert "With a time limit that ends by 1970-01-31 00:00:00 UTC it would start now." in message
    assert site.told() == {"early": ["MaintenanceAhead"]}


def test_a_failed_node_is_replaced_in_its_rack_and_the_job_in_it_follows():
    site = Site(3, 3)
    site.book(2, required="rack", start=0)
    assert site.submit("launch", pods(2, required="rack"), queue="team") == rack(0)
    site.run("neighbour", ["r0-n2"], priority=1000)
    site.fail("r0-n0")
    assert site.picked() == ["r0-n1", "r0-n2"] and site.victims() == ["neighbour"]
    assert sorted(site.nodes("launch")) == site.picked()
    site.fail("r0-n1")
    assert site.status().shortfall and site.status().usable == 1
    site.step(site.engine.policy.timeouts.repair)
    site.step()
    assert racks(site.picked()) == racks(site.nodes("launch")) == {"r1": 2}


def test_a_cordon_or_a_blip_takes_no_node_from_under_a_job_and_evicts_nobody():
    site = Site(3)
    site.book(2, start=0)
    site.submit("launch", pods(1), queue="team")
    site.run("neighbour", ["r0-n2"])
    site.put(replace(site.engine.node("r0-n0"), cordoned=True))
    site.put(replace(site.engine.node("r0-n1"), ready=False))
    site.step()
    assert site.picked() == rack(0) and site.victims() == []


def test_it_is_lent_only_to_work_that_it_may_take_it_back_from():
    site = Site(3)
    site.book(3, start=0, lend_to_priority_below=0)
    assert site.submit("usual", pods(1)) is None
    assert site.submit("precious", pods(1), priority=-1, do_not_evict=True) is None
    assert site.submit("low", pods(1), priority=-1)
    assert site.submit("willing", pods(1), priority=50, evictable=True)
    assert site.submit("launch", pods(2), queue="team", priority=-9)
    assert [(each.gang.name, each.cause) for each in site.evicted] == [("low", Cause.BOOKING_LOAN)]


def test_its_quota_is_for_its_nodes_and_adds_to_the_ordinary_quota():
    site = Site(3, 3)
    site.queue("team", 8)
    site.book(2, start=0)
    assert site.submit("too-big", pods(4), queue="team") is None
    assert site.refusal("too-big").never
    site.submit("half", pods(1, 4), queue="team")
    assert site.submit("across", pods(3), queue="team") is None
    assert not site.refusal("across").never
    site.finish("half")
    assert set(site.nodes("across")) > set(site.picked())
    assert site.engine.queue_status("team").usage[0].total == 8
    assert site.submit("more", pods(1), queue="team") is None


def test_a_cohort_reclaims_nothing_from_a_booking_and_is_lent_none_of_it():
    site = Site(2, 2)
    site.queue("team", 0, cohort="all")
    site.queue("q", 16, cohort="all", preemption=Preemption(reclaim=Preempt.ANY))
    site.book(2, start=0)
    site.submit("launch", pods(2), queue="team")
    assert site.submit("theirs", pods(2))
    assert site.submit("more", pods(1)) is None and site.victims() == []


@pytest.mark.parametrize("deleted", [False, True])
def test_at_the_end_its_jobs_run_on_as_far_as_ordinary_quota_allows(deleted):
    site = Site(3)
    site.queue("team", 16)
    site.book(3, start=0)
    for name, priority in (("old", 0), ("young", 0), ("urgent", 1)):
        site.submit(name, pods(1), queue="team", priority=priority)
        site.step(1)
    assert site.told()["old"] == ["BookingEnds"]
    if deleted:
        site.engine.remove(site.status().booking)
    site.until(5 if deleted else END)
    assert [(e.gang.name, e.cause) for e in site.evicted] == [("young", Cause.BOOKING_ENDED)]
    assert site.engine.booking_of("old") == "" and site.told() == {}


def test_a_job_runs_on_through_an_extension_a_refused_edit_and_the_next_booking():
    site = Site(2, 2)
    site.book(2, start=0)
    nodes = site.submit("launch", pods(2), queue="team")
    assert site.book(2, start=0, end=END + 5).promise.terms.end == END + 5
    status = site.book(5, start=0)
    assert (status.phase, status.refusal.reason) == ("Active", "TooFewNodes")
    site.book(2, "next", start=END + 5, end=2 * END)
    site.until(END + 5)
    assert site.nodes("launch") == nodes and site.victims() == []
    assert site.engine.booking_of("launch") == "next"


def test_a_later_booking_keeps_no_job_out_of_an_earlier_one():
    site = Site(2)
    site.book(2, start=0, end=START)
    site.now += 1
    site.book(2, "later", queue="q")
    assert site.submit("launch", pods(2), queue="team", do_not_evict=True)
    assert site.status("later").shortfall.reason == "NotEvictable"


def test_spares_and_other_queues_holds_leave_it_whole():
    site = Site(2, 2, spares=Spares("rack", 1))
    site.book(2, required="rack", start=0)
    assert site.submit("launch", pods(2), queue="team") == site.picked()


def test_its_queue_preempts_and_grows_inside_it():
    site = Site(3, 3)
    site.queue("team", 0, preemption=LOWER)
    site.book(3, start=0)
    site.submit("ray", pods(1), queue="team", elastic=FrozenMap({"main": Scaling(1)}))
    grown = replace(site.engine.gang("ray"), pod_sets=(pods(5),))
    site.engine.put_gang(grown, site.engine.admission("ray"))
    site.step()
    assert sorted(site.nodes("ray")) == site.picked()
    assert site.submit("urgent", pods(2), queue="team", priority=1)
    assert sorted(site.nodes("ray") + site.nodes("urgent")) == site.picked()


def test_a_job_with_admission_checks_starts_inside_it():
    site = Site(1, 1)
    site.put(AdmissionCheck("gate"))
    site.queue("team", 0, checks=(CheckRule("gate"),))
    site.book(1, start=0)
    for name in ("first", "second"):
        site.submit(name, pods(1), queue="team")
    assert [gang.name for gang in site.engine.reserved()] == ["first"]
    passed = replace(site.engine.gang("first"), checks=(CheckState("gate", passed=True),))
    site.engine.put_gang(passed, site.engine.admission("first"))
    site.step()
    assert site.nodes("first") == site.picked()


def test_a_copy_of_the_engine_plays_the_start_without_touching_the_original():
    site = Site(1)
    site.run("filler", ["r0-n0"])
    site.book(1)
    copy = deepcopy(site.engine)
    assert [each.cause for each in copy.decide(START)] == [Cause.BOOKING]
    assert site.nodes("filler") and site.status().phase == "Accepted"


def test_nodes_without_gpus_or_with_a_rare_taint_are_not_picked():
    site = Site(3)
    site.put(node("a-cpu", 0, labels={"rack": "r0"}))
    site.put(replace(site.engine.node("r0-n0"), taints=(Taint("broken", effect="NoSchedule"),)))
    site.book(2)
    assert site.picked() == ["r0-n1", "r0-n2"]
