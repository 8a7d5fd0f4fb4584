"""Seeded histories of bookings, jobs, faults and restarts, and picks judged by brute force."""

import random
from collections import Counter
from itertools import combinations

import pytest
from msgspec.structs import replace
from world import GPU, LOWER, World, pods, rack

from closeknit.engine import Engine
from closeknit.model import Cause, HealthPolicy, NodeCondition, Reservation, Slice
from closeknit.model.bookings import Booking, is_protected

QUOTAS = {"q": 64, "team": 16, "lab": 0}
FAULT = (NodeCondition("CloseknitFaulty", "True"),)


def has_shape(nodes, booking):
    whole = not booking.required or len({name[:2] for name in nodes}) == 1
    size = booking.slices.size if booking.slices else 1
    sliced = all(count % size == 0 for count in Counter(map(rack, nodes)).values())
    return len(nodes) == booking.nodes and whole and sliced


def some_booking(chance, name, start, end):
    size = chance.choice([1, 1, 2, 3])
    return Booking(
        *(name, chance.choice(["team", "lab"]), "gpu", size * chance.randint(1, 3), start, end),
        required=chance.choice([None, "block"]),
        slices=Slice("rack", size) if size > 1 else None,
        lend_to_priority_below=chance.choice([None, 1]),
        created_at=start,
    )


class History(World):
    def __init__(self, seed):
        self.facts = []
        health = HealthPolicy(max_condemned=12)  # Under a lower cap, a restart may condemn others.
        super().__init__([[[8] * 3] * 2] * 2, reservation=Reservation(after=500), health=health)
        self.chance, self.faulty, self.warned = random.Random(seed), set(), set()
        for name, gpus in QUOTAS.items():
            self.queue(name, gpus, preemption=LOWER)

    def put(self, *facts):
        self.facts += facts
        super().put(*facts)

    def running(self):
        admissions = ((gang, self.engine.admission(gang.key)) for gang in self.engine.gangs())
        return [(gang, admission) for gang, admission in admissions if admission]

    def promises(self):
        live = (each for each in self.engine.bookings() if each.phase in ("Accepted", "Active"))
        return {each.booking.name: each for each in live}

    def new_job(self):
        chance = self.chance
        self.add(
            f"j{self.submitted}",
            pods(chance.randint(1, 3), chance.choice([4, 8]), preferred="rack"),
            queue=chance.choice(["q", "q", "team", "lab"]),
            priority=chance.randint(0, 2),
            do_not_evict=chance.random() < 0.15,
            evictable=chance.random() < 0.15,
            time_limit=chance.choice([None, 900]),
        )

    def end_job(self):
        if running := self.running():
            self.engine.remove_gang(self.chance.choice(running)[0].key)

    def new_booking(self):
        before, start = self.promises(), self.now + self.chance.choice([0, 700, 1500])
        self.put(some_booking(self.chance, f"b{len(self.facts)}", start, start + 2000))
        self.engine.review_bookings(self.now)
        after = self.promises()
        assert all(name in after for name in before)
        assert not any(after[name].shortfall for name in before if not before[name].shortfall)

    def fault(self):
        node = self.chance.choice(self.engine.nodes())
        self.faulty ^= {node.name}
        self.put(replace(node, conditions=FAULT if node.name in self.faulty else ()))

    def restart(self):
        old, running, self.engine = self.engine, self.running(), Engine()
        for fact in (*self.facts, *(each.promise for each in old.bookings() if each.promise)):
            self.engine.put(fact)
        for gang in old.gangs():
            self.engine.put_gang(gang, old.admission(gang.key))
            if booking := old.booking_of(gang.key):
                self.engine.restore_booked(gang.key, booking)
        self.engine.review_bookings(self.now)
        for was, now in zip(old.bookings(), self.engine.bookings(), strict=True):
            assert was.phase == now.phase
            assert was.phase != "Active" or was.shortfall or was.promise == now.promise
        assert all(old.booking_of(g.key) == self.engine.booking_of(g.key) for g, _ in running)

    def pass_time(self):
        until = self.now + 400
        while self.now < until:
            self.now = min(until, self.engine.next_wake() or until)
            for gang, admission in self.running():
                if gang.time_limit and admission.quota.at + gang.time_limit <= self.now:
                    self.engine.remove_gang(gang.key)
            self.settle()

    def settle(self):
        self.evicted.clear()
        self.step()
        for each in self.evicted:
            assert not (
                each.cause in (Cause.BOOKING, Cause.BOOKING_LOAN) and is_protected(each.gang)
            )
            self.seen[each.cause] += 1
        promises = list(self.promises().values())
        for one, other in combinations((each.promise for each in promises), 2):
            if one.terms.overlaps(other.terms.start, other.terms.end):
                assert set(one.nodes).isdisjoint(other.nodes)
        for status in promises:
            self.check_booking(status)
        self.check_quota([each.promise for each in promises if each.phase == "Active"])

    def check_booking(self, status):
        terms, nodes, told = status.booking, status.promise.nodes, self.engine.notices(self.now)
        assert (status.phase == "Active") == (terms.start <= self.now < terms.end)
        failed = any(self.engine.health(name, self.now).verdict == "faulty" for name in nodes)
        assert status.shortfall or (has_shape(nodes, terms) and not failed)
        for gang, admission in self.running():
            end = admission.quota.at + (gang.time_limit or 1e9)
            there = not set(nodes).isdisjoint(admission.nodes) and end > max(self.now, terms.start)
            if there and gang.queue != terms.cluster_queue:
                assert any(f"Booking {terms.name} " in each.message for each in told[gang.key])
                assert status.shortfall or not is_protected(gang)
                assert status.phase != "Active" or is_protected(gang) or terms.lends_to(gang)

    def check_quota(self, active):
        """Only the swap of a failed node, which asks for no quota, can overdraw a queue."""
        for queue, quota in QUOTAS.items():
            own = [each for each in active if each.terms.cluster_queue == queue]
            booked = {name for each in own for name in each.nodes + each.replaced}
            used = sum(
                gang.pod_sets[0].requests[GPU] * sum(n not in booked for n in admission.nodes)
                for gang, admission in self.running()
                if gang.queue == queue
            )
            assert self.engine.queue_status(queue).usage[0].total == used
            assert used <= quota or self.with_faults

    def play(self, steps, seen, with_faults):
        self.seen, self.with_faults = seen, with_faults
        moves = [self.new_job] * 6 + [self.end_job, self.pass_time] * 2
        moves += [self.new_booking, self.new_booking, self.restart, *[self.fault] * with_faults]
        for _ in range(steps):
            self.chance.choice(moves)()
            self.settle()


@pytest.mark.parametrize("with_faults", [False, True])
def test_promises_and_quota_hold_through_any_history(with_faults):
    seen = Counter()
    for seed in range(12):
        History(seed).play(70, seen, with_faults)
    assert all(seen[each] for each in (Cause.BOOKING, Cause.BOOKING_ENDED, Cause.BOOKING_LOAN))


@pytest.mark.parametrize("seed", range(60))
def test_a_pick_is_found_if_any_exists_and_evicts_the_fewest_one_node_jobs(seed):
    chance = random.Random(seed)
    world = World([[[8] * chance.randint(1, 3) for _ in range(2)] for _ in range(2)])
    world.queue("team", 0)
    world.queue("lab", 0)
    names = [node.name for node in world.engine.nodes()]
    roles = {name: chance.choice(["free", "busy", "busy", "protected"]) for name in names}
    for name in (name for name in names if roles[name] != "free"):
        world.run(name, [name], do_not_evict=roles[name] == "protected")
    booking = replace(some_booking(chance, "b", 5000, 6000), lend_to_priority_below=None)
    world.put(booking)
    world.step()
    picks = combinations([name for name in names if roles[name] != "protected"], booking.nodes)
    costs = [sum(roles[n] == "busy" for n in pick) for pick in picks if has_shape(pick, booking)]
    (status,) = world.engine.bookings()
    assert (len(status.evicts) if status.promise else None) == min(costs, default=None)
