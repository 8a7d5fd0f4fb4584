"""The gauges that the reference lists are the ones that a controller reports."""

from prometheus_client.parser import text_string_to_metric_families
from rehearsal import Rehearsal

from closeknit.controller.server.gauges import exposition
from closeknit.controller.state.gauge_definitions import GAUGES
from closeknit.sandbox import objects


def test_each_gauge_is_reported_with_its_labels():
    lender = objects.queue("lender", 8, cohortName="all")
    quota = lender[0]["spec"]["resourceGroups"][0]["flavors"][0]["resources"][0]
    quota |= {"borrowingLimit": 4, "lendingLimit": 4}
    policy = objects.policy(
        fairSharing={"enabled": True}, admissionFairSharing={"usageHalfLifeTime": "1h"}
    )
    text = exposition(Rehearsal(*lender, policy).controller.transitions).decode()
    reported = {
        family.name: set(family.samples[0].labels)
        for family in text_string_to_metric_families(text)
        if family.type == "gauge" and not family.name.startswith("process_")
    }
    # The Bookings' gauges are read in tests/cluster/test_booking_story.py.
    listed = {name: set(labels) for name, (labels, _) in GAUGES.items() if "booking" not in name}
    assert reported == listed
