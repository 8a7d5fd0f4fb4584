"""Bookings as `plan`, `why`, `map`, `check`, `snapshot` and `simulate` show them."""

import json
from datetime import datetime

import pytest
from scenery import NOW, edit, hall, running

import closeknit
from closeknit.fabric.checks import find_problems
from closeknit.sandbox.objects import FLAVOR, RACK, job, policy, queue

START, END = "2026-03-02T08:00:00Z", "2026-03-03T08:00:00Z"


def booking(name="launch", **spec):
    spec = {"clusterQueue": "team", "flavor": FLAVOR, "nodes": 2, "start": START, "end": END} | spec
    head = {"apiVersion": "closeknit.dev/v1alpha1", "kind": "Booking"}
    return head | {"metadata": {"name": name}, "spec": {"required": RACK} | spec}


def promised(*nodes, phase="Accepted"):
    status = {"phase": phase, "nodes": nodes, "promised": booking()["spec"], "acceptedAt": NOW}
    return booking() | {"status": status}


SITE = [
    *hall(),
    *queue("team", 0),
    *running("wide", ["r01-n01", "r01-n02"]),
    *running("small", ["r02-n01"]),
    job("train", 2, queue="team", required=RACK),
]


def by_name(entries):
    return {each["name"]: each for each in entries}


def test_a_plan_tries_bookings_in_the_order_given_and_tells_each_job(ask, saved):
    path = saved(*SITE, booking(), booking("second"), booking("a-third", nodes=1))
    found = ask("plan", path, "--now", NOW)
    bookings, jobs = by_name(found["bookings"]), by_name(found["workloads"])
    assert bookings["launch"]["nodes"] == ["r02-n01", "r02-n02"]
    assert bookings["launch"]["evicts"] == ["default/small"]
    assert (bookings["a-third"]["phase"], bookings["a-third"]["reason"]) == ("Refused", "Conflict")
    assert (jobs["train"]["reason"], jobs["train"]["neverFits"]) == ("WaitingForBooking", False)
    told = ask("why", "small", path, "--now", NOW)["message"]
    assert "Booking launch gives nodes of this job to ClusterQueue team from 2026-03-02 08" in told


def test_at_its_start_a_plan_clears_the_nodes_that_its_status_names(plan):
    spec = {"start": "2026-03-01T11:00:00Z"}
    active = edit(promised("r01-n01", "r01-n02", phase="Active"), spec=spec, status__promised=spec)
    found = plan(*SITE, active)
    assert (found["wide"]["reason"], found["small"]["state"]) == ("BookingStarted", "running")


def test_a_file_that_repeats_a_booking_is_an_edit_of_it(ask, saved):
    path = saved(*SITE, promised("r02-n01", "r02-n02"), booking(nodes=3))
    (entry,) = ask("plan", path, "--now", NOW)["bookings"]
    assert (entry["phase"], entry["reason"]) == ("Accepted", "TooFewNodes")
    assert "its earlier terms stand" in entry["message"]


def test_why_names_a_coming_maintenance_window(ask, saved):
    window = {"name": "fw", "nodeLabels": {RACK: "r01"}, "start": START, "end": END, "evict": True}
    answer = ask("why", "wide", saved(*SITE, policy(maintenance=[window])), "--now", NOW)
    (notice,) = answer["notices"]
    assert "window fw" in notice and "it is evicted" in notice and notice in answer["message"]


@pytest.mark.parametrize(("now", "field"), [(NOW, "nextBooking"), (START, "booking")])
def test_the_map_shows_its_nodes(ask, saved, now, field):
    (tree,) = ask("map", saved(*SITE, booking()), "--now", now)["halls"]
    nodes = [n for block in tree["root"]["domains"] for r in block["domains"] for n in r["nodes"]]
    assert [each["name"] for each in nodes if each[field]] == ["r02-n01", "r02-n02"]
    assert nodes[-1]["free"] == (4 if now == NOW else 0)


def test_a_snapshot_keeps_its_promise(saved, tmp_path):
    idle = [*hall(), *queue("team", 0), promised("r02-n01", "r02-n02")]
    (path := tmp_path / "snapshot.json").write_bytes(
        closeknit.snapshot(saved(*idle), now=datetime.fromisoformat(NOW))
    )
    assert closeknit.plan(path).bookings[0].nodes == ("r02-n01", "r02-n02")


@pytest.mark.parametrize(
    ("spec", "words"),
    [
        ({"end": START}, "spec.end: it must be after spec.start"),
        ({"nodes": 0}, "spec.nodes"),
        ({"start": "2026-03-02T08:00:00"}, "spec.start"),
        ({"slices": {"level": RACK, "size": 3}}, "spec.slices.size: 3 does not divide"),
        ({"requierd": RACK}, "unknown field spec.requierd"),
    ],
)
def test_a_mistake_names_the_booking_and_the_field(saved, spec, words):
    with pytest.raises(closeknit.InputError, match=f"Booking launch.*{words}"):
        closeknit.plan(saved(*SITE, booking(**spec)))


def test_check_reports_one_that_cannot_be_met(saved):
    now = datetime.fromisoformat(NOW)
    report = find_problems([str(saved(*SITE, booking(nodes=3)))], None, None, now, None)
    (problem,) = (each for each in report.problems if each.code == "booking")
    assert problem.severity == "error" and "3 nodes in one rack" in problem.message


def test_a_replay_clears_it_and_runs_the_job_that_only_it_has_quota_for(ask, saved, tmp_path):
    trace, events = tmp_path / "trace.csv", tmp_path / "events.jsonl"
    rows = ["filler,0,9000,4,4,q", "train,10,1800,2,4,team", "huge,20,10,3,4,team"]
    trace.write_text("\n".join(["name,submit,duration,pods,gpus_per_pod,queue", *rows]))
    hour = booking(start="1970-01-01T01:00:00Z", end="1970-01-01T02:00:00Z")
    path = saved(*hall(), *queue("team", 0), hour)
    (run,) = ask("simulate", path, "--trace", trace, "--events", events)["runs"]
    played = [json.loads(line) for line in events.read_text().splitlines()]
    starts = [(each["time"], each["job"]) for each in played if each["event"] == "start"]
    assert starts == [(0, "filler"), (3600, "train"), (7200, "filler")]
    assert run["evictionsByReason"] == {"BookingStarted": 1}
    assert [each["job"] for each in run["neverStarted"]] == ["huge"]
    assert (run["bookings"][0]["bookedGPUHours"], run["bookings"][0]["usedGPUHours"]) == (8, 4)
