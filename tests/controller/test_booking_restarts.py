"""What a restarted controller makes of a Booking, and of the notices that it has given."""

from datetime import UTC, datetime

import pytest
from rehearsal import Rehearsal

from closeknit.apis import kinds
from closeknit.apis.codec import to_tree
from closeknit.controller.reconcilers.notices import NoticePublisher
from closeknit.convert.objects.bookings import write_booking_status
from closeknit.sandbox import objects


def at(cluster, seconds):
    return datetime.fromtimestamp(cluster.controller.now + seconds, UTC).isoformat()


def book(cluster, start, end):
    period = {"start": at(cluster, start), "end": at(cluster, end)}
    spec = {"clusterQueue": "q", "flavor": objects.FLAVOR, "nodes": 1, **period}
    head = {"apiVersion": kinds.BOOKING.api_version, "kind": "Booking"}
    cluster.apply(head | {"metadata": {"name": "launch"}, "spec": spec})
    status = to_tree(write_booking_status(cluster.controller.engine.booking("launch")))
    cluster.apply(cluster.get(kinds.BOOKING, "launch") | {"status": status})


def submit(cluster):
    job = objects.job("train", queue="q")
    cluster.apply(job | {"spec": job["spec"] | {"suspend": True}})


def publish(cluster):
    """The reasons of the Events that one pass sends."""
    controller = cluster.controller
    record = controller.record("train")
    record.notices.clear()
    NoticePublisher(controller.transitions).publish(controller.now)
    reasons = [each.reason for each in record.notices]
    cluster.rest()
    return reasons


def test_a_job_in_a_booking_survives_a_restart_and_is_told_of_the_end_twice_in_all():
    cluster = Rehearsal(quota=0)
    book(cluster, -0.25, 7200)
    submit(cluster)
    promise = cluster.controller.engine.booking("launch").promise
    assert publish(cluster) == ["BookingEnds"]
    cluster.restart()
    assert cluster.controller.engine.booking("launch").promise == promise
    record = cluster.controller.record("train")
    assert tuple(record.admission.nodes) == promise.nodes and cluster.gpus_charged() == 0
    assert record.status.closeknit.booking == "launch" and publish(cluster) == []
    cluster.controller.now += 3601
    NoticePublisher(cluster.controller.transitions).publish(cluster.controller.now)
    assert record.status.closeknit.notices[0].endswith("This is the last notice.")


def test_a_booking_that_is_deleted_while_no_controller_runs_is_ended_by_the_next():
    cluster = Rehearsal(quota=0)
    book(cluster, -1, 7200)
    submit(cluster)
    assert cluster.controller.record("train").is_admitted
    cluster.delete(kinds.BOOKING, "launch")
    cluster.restart()
    own = cluster.controller.record("train").status.closeknit
    assert (own.last_eviction.cause, own.booking) == ("BookingEnded", "")


@pytest.mark.parametrize("mistake", [{"end": "2020-01-01T00:00:00Z"}, {"required_": "rack"}])
def test_a_mistake_in_an_edit_ends_no_booking_also_across_a_restart(mistake):
    cluster = Rehearsal(quota=0)
    book(cluster, -1, 7200)
    submit(cluster)
    promise = cluster.controller.engine.booking("launch").promise
    booking = cluster.get(kinds.BOOKING, "launch")
    cluster.store[kinds.BOOKING, "launch"] = booking | {"spec": booking["spec"] | mistake}
    cluster.restart()
    assert cluster.controller.sync.error(kinds.BOOKING, "launch")
    assert cluster.controller.record("train").is_admitted and cluster.gpus_charged() == 0
    assert cluster.controller.engine.booking("launch").promise == promise
    cluster.controller.now += 7200
    cluster.controller.decide()
    assert cluster.controller.record("train").status.closeknit.last_eviction.cause == "BookingEnded"
