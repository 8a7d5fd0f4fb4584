"""When a lease counts as held."""

import json
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import pytest

from closeknit.controller.runtime import observed_lease
from closeknit.controller.runtime.observed_lease import ObservedLease

NOON = datetime(2026, 1, 1, 12, tzinfo=UTC)
either_way = pytest.mark.parametrize("trust", [False, True])


@pytest.fixture(autouse=True)
def clock(monkeypatch):
    fake = SimpleNamespace(now=1000.0, time=NOON.timestamp)
    monkeypatch.setattr(observed_lease, "clock", lambda: fake.now)
    monkeypatch.setattr(observed_lease, "time", fake)
    return fake


def body(age=0, version="1", **spec):
    renewed = (NOON - timedelta(seconds=age)).isoformat()
    spec = {"holderIdentity": "a", "leaseDurationSeconds": 15, "renewTime": renewed} | spec
    given = {key: value for key, value in spec.items() if value is not None}
    return json.dumps({"metadata": {"resourceVersion": version}, "spec": given}).encode()


def seen(trust, *bodies):
    lease = ObservedLease(trust_renew_time=trust)
    for each in bodies:
        lease.observe(each)
    return lease


def seconds_left(lease, clock):
    began = clock.now
    while lease.held:
        clock.now += 1
    return clock.now - began


@pytest.mark.parametrize(("age", "left"), [(0, 15), (10, 5), (15, 0), (3600, 0), (-3600, 15)])
def test_an_onlooker_counts_from_the_first_renew_time_unless_that_is_to_come(clock, age, left):
    assert seconds_left(seen(True, body(age)), clock) == left


@pytest.mark.parametrize("age", [0, 3600, -3600])
def test_a_candidate_waits_a_whole_duration_whatever_the_holders_clock_says(clock, age):
    assert seconds_left(seen(False, body(age)), clock) == 15


@either_way
def test_a_renewal_that_is_seen_counts_from_now_though_its_time_is_long_past(clock, trust):
    lease = seen(trust, body(3600))
    assert not lease.renewed
    clock.now += 10
    lease.observe(body(3599.999, "2"))
    assert (lease.renewed, seconds_left(lease, clock)) == (True, 15)


@either_way
def test_an_edit_to_its_metadata_is_no_renewal_but_gives_the_version_to_write_on(clock, trust):
    lease = seen(trust, body())
    clock.now += 10
    lease.observe(body(version="2"))
    assert (lease.version, lease.renewed, seconds_left(lease, clock)) == ("2", False, 5)


@either_way
def test_nobody_holds_one_that_is_unseen_released_or_without_a_duration(trust):
    assert not seen(trust).held
    assert not seen(trust, b'{"metadata": {"resourceVersion": "1"}}').held
    assert not seen(trust, body(), body(version="2", holderIdentity="")).held
    assert not seen(trust, body(holderIdentity=None)).held
    assert not seen(trust, body(leaseDurationSeconds=None)).held


@either_way
def test_one_with_no_renew_time_is_held_for_a_whole_duration(clock, trust):
    assert seconds_left(seen(trust, body(renewTime=None)), clock) == 15
