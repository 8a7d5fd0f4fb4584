"""What `usage`, `why` and `simulate` make of a history."""

import csv
import io
import json

import pytest
from past import admitted, at, evicted, eviction, finished, seen, stamp, workload, write

from closeknit.history.records import Booking, Gap
from closeknit.history.writer import Booked
from closeknit.sandbox import objects

TRAIN, TUNE = workload("train", user="ann"), workload("tune", 2, 1, "bob", "lab")
LATE = workload("late", 8, user="ann")
STORY = [
    seen(admitted(TRAIN, 1), 1),
    seen(evicted(TRAIN, 4, 8), 4),
    seen(finished(TUNE, 4, 6, nodes=["h1"], queue="lab", flavor="h100"), 6),
    seen(finished(TRAIN, 6, 9, own=eviction(4, 8)), 9),
    seen(LATE, 8),
]


@pytest.fixture
def usage(ask, address):
    def report(by, *flags):
        found = ask("usage", "--database", address, "--by", by, *flags)
        return {row.pop(by): tuple(row.values()) for row in found["rows"]}

    return report


def test_hours_used_lost_and_waited_for_by_each_grouping_and_period(address, usage, ask):
    write(address, STORY, until=10)
    first = ask("usage", "--database", address)["rows"][1]
    assert first == {
        "queue": "team",
        "jobs": 2,
        "gpuHours": 48.0,
        "lostGPUHours": 8.0,
        "waitedGPUHours": 40.0,
    }
    ann, bob = (2, 48, 8, 40), (1, 8, 0, 8)
    assert usage("user") == {"ann": ann, "bob": bob}
    assert usage("namespace") == {"default": ann, "lab": bob}
    train, late = (1, 48, 8, 24), (1, 0, 0, 16)
    assert usage("flavor") == {objects.FLAVOR: train, "h100": bob, "": late}
    assert usage("job") == {"default/train": train, "lab/tune": bob, "default/late": late}
    # The lost hour is the last of the first run, so the edge cuts it in half.
    early, rest = usage("job", "--to", stamp(3.5)), usage("job", "--from", stamp(3.5))
    assert early == {"default/train": (1, 20, 4, 8), "lab/tune": (1, 0, 0, 6)}
    assert rest == {"default/train": (1, 28, 4, 16), "lab/tune": (1, 8, 0, 2), "default/late": late}
    assert usage("queue", "--from", stamp(6), "--to", stamp(7)) == {"team": (1, 8, 0, 0)}
    assert usage("queue", "--from", "2026-03-02") == {}


def test_gaps_and_the_edges_of_the_record_are_reported_where_they_matter(address, ask):
    write(address, [*STORY, Gap(at(2), at(3), caught_up=False)], until=10)

    def warnings(start, end):
        return ask("usage", "--database", address, "--from", stamp(start), "--to", stamp(end))[
            "warnings"
        ]

    assert warnings(0, 2) == warnings(3, 10) == []
    before, after, gap = warnings(-1, 11)
    assert "began at 2026-03-01 00:00:00" in before and "since 2026-03-01 10:00:00" in after
    assert "from 2026-03-01 02:00:00 UTC to 2026-03-01 03:00:00" in gap and "be missing" in gap


def test_a_booking_counts_what_it_held_and_what_its_jobs_used(address, ask, run):
    launch = Booking("1", "launch", "team", "gb200", 16, at(2), at(8))
    dropped = Booking("2", "dropped", "team", "gb200", 16, at(7), at(9))
    booked = admitted(TRAIN, 3, own={"booking": "launch"})
    changes = [Booked((launch, dropped), at(0)), seen(booked, 3), Booked((), at(6))]
    write(address, [*changes, seen(admitted(TRAIN, 3), 6.5)], until=10)
    row = {"booking": "launch", "queue": "team", "flavor": "gb200"}
    whole = ask("usage", "--database", address)
    assert whole["bookings"] == [row | {"bookedGPUHours": 64, "usedGPUHours": 24}]
    assert whole["rows"][0]["gpuHours"] == 56
    part = ask("usage", "--database", address, "--by=booking", "--to", stamp(4))
    assert part["rows"] == [row | {"bookedGPUHours": 32, "usedGPUHours": 8}]
    assert "launch   team   gb200   64.00   24.00" in run("usage", "--database", address)[1]


def test_names_stay_text_in_a_spreadsheet_and_on_a_terminal(tmp_path, run, ask):
    risky = ["=1+1", "+1", "-1", "@SUM(A1)", "007", "1e5", "true", "mar-1", " =1"]
    safe = ["ann", "maria2", 'a,"b";=1', "x}\ny\x1b[2J"]
    address = str(tmp_path / "history.db")
    write(address, [seen(workload(f"j{n}", user=u)) for n, u in enumerate(risky + safe)])
    command = ("usage", "--database", address, "--by=user")
    _, out, error = run(*command, "-o", "csv")
    header, *rows = csv.reader(io.StringIO(out))
    assert header == ["user", "jobs", "gpuHours", "lostGPUHours", "waitedGPUHours"]
    assert {row[0] for row in rows} == {*(f"'{n}" for n in risky), *safe[:3], "x} y\\x1b[2J"}
    assert "Nothing has been recorded since" in error
    assert "\x1b" not in run(*command)[1]
    assert {row["user"] for row in ask(*command)["rows"]} == {*risky, *safe}


@pytest.mark.parametrize(
    "flags", [["--from=March"], ["--to=2026-02-30"], ["--from=2026-03-02", "--to=2026-03-01"]]
)
def test_a_bad_period_is_refused(run, flags):
    status, _, error = run("usage", "--database=unread.db", *flags)
    assert status == 2 and error.startswith(f"closeknit: {flags[-1].partition('=')[0]}: ")


def test_why_answers_for_an_ended_job_unless_one_of_its_name_is_queued(address, run, ask, saved):
    write(address, STORY)
    cluster = [*objects.racks([1], 2), *objects.fabric(), *objects.queue("q", 8)]
    asking = ("why", "train", "--database", address)
    answer = ask(*asking, saved(cluster))
    assert (answer["state"], answer["reason"], answer["warnings"]) == ("finished", "Succeeded", [])
    assert [each["lostGPUHours"] for each in answer["history"]["runs"]] == [8, 0]
    text = run(*asking)[1]
    assert "by ann" in text and "waited for 3:00:00 and ran for 6:00:00" in text
    assert "on n[1-2]. It was evicted (InClusterQueue): Evicted for default/urgent." in text
    assert "but was not read" in text
    assert ask(*asking, saved(cluster, objects.job("train", queue="q")))["state"] == "admitted"
    assert (
        run(*asking, "missing.yaml")[0] == run("why", "late", *asking[2:], saved(cluster))[0] == 2
    )


def test_a_replay_has_each_ended_job_with_its_kept_work_on_its_flavor(
    address, ask, saved, tmp_path
):
    write(address, STORY)
    racks = [*objects.racks([1], 4), *objects.fabric(), *objects.queue("q", 16)]
    h100 = objects.kueue("ResourceFlavor", "h100", spec={"nodeLabels": {"gpu": "h100"}})
    lab = json.loads(json.dumps(objects.queue("q", 16)).replace(objects.FLAVOR, "h100"))
    both = objects.queue("q", 16)
    groups = both[0]["spec"]["resourceGroups"]
    groups[0]["flavors"] += lab[0]["spec"]["resourceGroups"][0]["flavors"]

    def replay(*cluster):
        events = tmp_path / "events.jsonl"
        summary = ask("simulate", saved(*cluster), "--trace", address, "--events", events)
        lines = map(json.loads, events.read_text().splitlines())
        return {(e["job"], e["event"]): e for e in lines}, " ".join(summary["warnings"])

    events, warnings = replay(racks[:-2], both, h100, objects.node("old", {"gpu": "h100"}))
    assert events["lab/tune", "start"]["nodes"] == ["old"]
    began, ended = (events["default/train", each]["time"] for each in ("start", "finish"))
    assert (ended - began, events["lab/tune", "start"]["time"] - began) == (5 * 3600, 2 * 3600)
    assert "1 job left out: not finished" in warnings and "any flavor" not in warnings
    events, warnings = replay(racks)
    assert events["lab/tune", "start"]["nodes"][0].startswith("r01")
    assert "ResourceFlavor h100 does not exist, so 1 job" in warnings
