"""The calendar, the Usage page and the researcher's view of them, on files and with no cluster."""

import subprocess
import sys
from datetime import UTC, datetime

import pytest
from playwright.sync_api import expect
from serving import card, dashboard, get
from teams import (
    HOUR,
    MARK,
    RIVAL,
    assert_rival_is_hidden,
    job,
    past_job,
    rival_job,
    shared_queue,
    within,
    write_history,
)

from closeknit.convert.objects.run_times import CONDITION, write_run_times
from closeknit.model.run_times import RunTimes
from closeknit.sandbox import objects
from closeknit.sandbox.objects import RACK

NOW = datetime(2027, 3, 3, 12, tzinfo=UTC).timestamp()
HOSTILE = "<img src=x onerror=alert(1)>"


def stamp(hours):
    return datetime.fromtimestamp(NOW + hours * HOUR, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def cluster():
    """Rack 1 is held for the rival and then booked, and rack 2 has maintenance ahead."""
    queues, times = shared_queue(64), RunTimes()
    for minutes in range(60, 260):
        times = times.plus(8, 60 * minutes)
    condition = {"type": CONDITION, "status": "True", "message": write_run_times(times)}
    next(q for q in queues if q["kind"] == "ClusterQueue")["status"] = {"conditions": [condition]}
    window = {"name": "cooling", "nodeLabels": {RACK: "r02"}, "start": stamp(48), "end": stamp(54)}
    terms = {"clusterQueue": "team", "flavor": objects.FLAVOR, "nodes": 2, "required": RACK}
    booking = {**objects.policy(**terms, start=stamp(24), end=stamp(96)), "kind": "Booking"}
    booking["metadata"] = {"name": "launch"}
    stray = within(RIVAL, {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": f"{MARK}-pod"}})
    container = {"name": "main", "resources": {"limits": {objects.GPU: "4"}}}
    stray["spec"] = {"nodeName": "r04-n01", "containers": [container]}
    # A refusal quotes the rule of the pod that keeps a job away.
    selector = {"matchExpressions": [{"key": "job", "operator": "NotIn", "values": [MARK]}]}
    term = {"topologyKey": RACK, "labelSelector": selector, "namespaces": ["default"]}
    apart = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}
    aloof = {**stray, "metadata": {"name": f"{MARK}-aloof", "namespace": RIVAL}}
    aloof["spec"] = {"nodeName": "r05-n01", "containers": [{"name": "main"}], "affinity": apart}

    def on(rack):
        return {"node_selector": {RACK: rack}}

    return [
        *objects.racks([1, 2, 3], 2),
        *objects.racks([4, 5], 1),
        *queues,
        objects.policy(reservation={"after": "0s"}, maintenance=[window]),
        booking,
        stray,
        aloof,
        job("train", 2, 10, **on("r01")),
        rival_job("runs", 2, 30, **on("r02")),
        rival_job("waits", 2, 5, **on("r01")),
        job("next", 2, 4, **on("r02")),
        job("small", 1, **on("r04")),
        rival_job("unqueued", 1, queue=None),
    ]


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    folder = tmp_path_factory.mktemp("teams")
    times = [NOW - hours * HOUR for hours in (300, 300, 299)]
    old = past_job(f"default/{HOSTILE}", HOSTILE, HOSTILE, (1, *times, ""), outcome="Failed")
    database = write_history(folder / "history.db", NOW, old)
    options = "--planned", f"--now={stamp(0)}", f"--database={database}"
    with dashboard(folder / "dump.json", cluster(), *options) as address:
        yield address


def test_the_calendar_has_each_period_in_its_rack(url):
    found = get(url, "calendar")[1]
    periods = {
        (each["kind"], each["name"]): (
            (each["start"] - NOW) / HOUR,
            each["end"] and (each["end"] - NOW) / HOUR,
            [(found["racks"][index]["path"][-1], nodes) for index, nodes in each["racks"]],
        )
        for each in found["periods"]
    }
    earliest, latest, _ = periods.pop(("estimate", f"{RIVAL}/{MARK}-waits"))
    assert 0 < earliest < 2 < latest < 10  # The finished jobs ran for one to four hours.
    del periods["estimate", "default/next"]
    assert periods == {
        ("running", "default/train"): (0, 10, [("r01", 2)]),
        ("running", f"{RIVAL}/{MARK}-runs"): (0, 30, [("r02", 2)]),
        ("hold", f"{RIVAL}/{MARK}-waits"): (0, 10, [("r01", 2)]),
        ("start", f"{RIVAL}/{MARK}-waits"): (10, 15, [("r01", 2)]),
        ("start", "default/next"): (30, 34, []),
        ("waiting", "default/small"): (0, None, []),
        ("booking", "launch"): (24, 96, [("r01", 2)]),
        ("maintenance", "cooling"): (48, 54, [("r02", 2)]),
    }


def test_usage_is_cut_into_days_and_finished_jobs_are_listed(url):
    found = get(url, "usage")[1]
    assert found["edges"][-1] - NOW == 12 * HOUR
    assert [(t["name"], t["used"], t["lost"], t["waited"], t["steps"]) for t in found["teams"]] == [
        ("other", 384, 0, 0, [0, 0, 0, 0, 0, 256, 128]),
        ("team", 24, 8, 32, [0, 0, 0, 0, 0, 0, 24]),
    ]
    assert [each["ref"] for each in found["finished"]] == ["default/tune", f"{RIVAL}/{MARK}-gone"]
    weeks = get(url, "usage", period="quarter")[1]["edges"]
    assert datetime.fromtimestamp(weeks[-2], UTC).strftime("%a %d %H") == "Mon 01 00"
    assert not get(url, "usage", find="%")[1]["finished"]
    for bad in ({"period": "year"}, {"by": "job"}, {"find": "\0"}, {"team": RIVAL}):
        status, told = get(url, "usage", **bad)
        assert (status, told["error"].partition(":")[0]) == (400, *bad)


def fits_a_phone(page):
    return page.evaluate("document.documentElement.scrollWidth") <= 390


def press_link(page, text):
    for _ in range(60):
        page.keyboard.press("Tab")
        if page.evaluate("document.activeElement.textContent") == text:
            return page.keyboard.press("Enter")
    pytest.fail(f"the keyboard does not reach {text}")


def test_both_pages_work_by_keyboard_on_a_phone(url, page):
    page.set_viewport_size({"width": 390, "height": 800})
    page.goto(f"{url}#/calendar")
    rack = card(page, "b1 / r01")
    expect(rack.locator(".start")).to_contain_text("It starts by 2027-03-03 22:00")
    expect(rack.locator(".estimate")).to_contain_text("It is estimated to start between")
    expect(card(page, "No rack chosen yet")).to_contain_text("No start time is known.")
    track, bar = (page.locator(f".booking .track{part}").bounding_box() for part in ("", " i"))
    assert (bar["x"] - track["x"]) / track["width"] == pytest.approx(1 / 7, abs=0.01)
    assert bar["width"] / track["width"] == pytest.approx(3 / 7, abs=0.01)
    assert fits_a_phone(page)
    press_link(page, "1 day")
    expect(page.locator("main")).to_contain_text("3 more entries begin after these days.")
    press_link(page, "b1 / r02")
    expect(page.locator("main section")).to_have_count(1)

    page.get_by_role("link", name="Usage").press("Enter")
    expect(card(page, "GPU-hours in the period").locator("tbody tr")).to_have_count(2)
    press_link(page, "30 days")
    expect(page.locator(".columns").first.locator("i")).to_have_count(30)
    press_link(page, "User")
    totals = card(page, "GPU-hours in the period").locator("tbody td:first-child")
    expect(totals).to_have_text([f"{MARK}-user", "ann", HOSTILE])
    assert fits_a_phone(page)
    page.get_by_label("Find").fill("IMG")
    page.keyboard.press("Enter")
    rows = card(page, "Finished jobs").locator("tbody tr")
    expect(rows).to_have_count(1)
    page.reload()
    expect(rows).to_contain_text([f"default/{HOSTILE}Failed"])
    expect(page.locator("main img")).to_have_count(0)


def test_no_answer_to_a_researcher_names_the_other_team(url):
    shape = {"queue": "default/team", "pods": 2, "gpus": 4, "mode": "required", "level": RACK}
    evicting = shape | {"priority": 1000, "minutes": 60, "selector": f"{RACK}=r02"}
    kept_away = shape | {"pods": 1, "selector": f"{RACK}=r05"}
    assert "podAntiAffinity" in get(url, "what-if", "default", **kept_away)[1]["message"]
    assert_rival_is_hidden(url, [shape, evicting, kept_away])
    jobs = get(url, "overview")[1]["jobs"]

    # What is theirs, and what says where there is room, is all still there.
    seen = get(url, "overview", "default")[1]
    assert {each["ref"] for each in seen["jobs"]} == {
        f"default/{n}" for n in ("train", "next", "small")
    }
    assert (
        seen["halls"][0]["root"]["free"] == get(url, "overview")[1]["halls"][0]["root"]["free"] > 0
    )
    (victim,) = get(url, "what-if", "default", **evicting)[1]["evicts"]
    racks = seen["halls"][0]["root"]["domains"][0]["domains"]
    assert [node["tenants"][0]["name"] for node in racks[1]["nodes"]] == [victim] * 2
    assert racks[3]["nodes"][0]["tenants"][0]["name"] != victim
    waiting = next(each["key"] for each in seen["jobs"] if each["ref"] == "default/next")
    assert "The best is b1/r02" in get(url, "job", "default", name=waiting)[1]["answer"]["message"]
    small = next(each["key"] for each in seen["jobs"] if each["ref"] == "default/small")
    blockers = get(url, "job", "default", name=small)[1]["answer"]["blockers"]
    assert "Another team's pod is on r04-n01." in [each["message"] for each in blockers]
    assert [team["used"] for team in get(url, "usage", "default")[1]["teams"]] == [24]
    theirs = next(each["key"] for each in jobs if MARK in each["key"])
    assert get(url, "job", "default", name=theirs) == get(url, "job", "default", name="no/such")


def test_a_researchers_pages_all_draw(url, page):
    page.set_extra_http_headers({"Closeknit-Namespace": "default"})
    page.goto(url)
    expect(page.locator("header")).to_contain_text("Namespace default")
    expect(page.get_by_role("link", name="Health")).to_be_hidden()
    for address, text in (
        ("racks/hall/b1/r02", "another team's job"),
        ("node/r02-n01", "4 of 4 GPUs in use"),
        ("queues", "default/next"),
        ("calendar", "Nodes are held for it until"),
        ("usage", "Displaced by another team's job"),
    ):
        page.goto(f"{url}#/{address}")
        expect(page.locator("main")).to_contain_text(text)
        assert MARK not in page.content()


@pytest.mark.slow
def test_a_dashboard_without_a_database_says_so_and_loads_no_library_for_one(run, saved, tmp_path):
    with dashboard(tmp_path / "dump.json", objects.racks([1], 1)) as address:
        assert "--database" in get(address, "usage")[1]["problem"]
    modules = "closeknit.cli, closeknit.dashboard.dump, closeknit.controller.server.main"
    check = f"import sys, {modules}; sys.exit('sqlalchemy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", check]).returncode == 0
    status, _, err = run("dashboard", saved(objects.racks([1])), "--database", tmp_path / "no.db")
    assert (status, "no.db: there is no such file" in err) == (2, True)
