"""The pages as operators and researchers use them: on a phone, by keyboard, and as things fail."""

import re

import pytest
from playwright.sync_api import expect
from serving import card, dashboard

from closeknit.apis import kinds
from closeknit.apis.codec import decode, encode
from closeknit.jobs.suspend import resumed
from closeknit.sandbox import objects
from closeknit.sandbox.objects import GPU, RACK

NOW = "2026-03-01T12:00:00Z"
PHONE = {"width": 390, "height": 700}


def running(name, nodes, gpus=4):
    """A Job that closeknit has started in one rack, with a pod on each of the nodes."""
    job = objects.job(name, len(nodes), queue="team", gpus=gpus, required=RACK)
    job = encode(resumed(decode(kinds.JOB, job), f"job-{name}", {}))
    owner = {"apiVersion": "batch/v1", "kind": "Job", "name": name}
    pods = [
        {
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": {"name": f"{name}-{rank}", "ownerReferences": [owner]},
            "spec": {"nodeName": node, "containers": [{"resources": {"limits": {GPU: gpus}}}]},
        }
        for rank, node in enumerate(nodes)
    ]
    return [job, *pods]


def cluster():
    """Racks of four nodes, and one node outside the topology.

    r01 has the most free GPUs, but a small job on three nodes. r02 has three idle nodes. In r03
    a job has lost a node and has no other. In r04 one job can swap, and another's node has just
    stopped answering. r05 is cordoned.
    """
    nodes = {node["metadata"]["name"]: node for node in objects.racks([1, 2, 3, 4, 5], 4)}
    for name, condition in (
        ("r03-n01", "GpuMemWatch"),
        ("r04-n01", "GpuMemWatch"),
        ("r05-n01", "GpuThermalWatch"),
    ):
        nodes[name]["status"]["conditions"].append({"type": condition, "status": "True"})
    unready = {"type": "Ready", "status": "False", "lastTransitionTime": "2026-03-01T11:59:00Z"}
    nodes["r04-n02"]["status"]["conditions"] = [unready]
    for slot in range(1, 5):
        nodes[f"r05-n0{slot}"]["spec"] = {"unschedulable": True}
    waiting = [objects.job(n, 4, queue="team", required=RACK) for n in ("paused", "next", "last")]
    waiting[0]["metadata"]["annotations"] = {"kueue.x-k8s.io/admission-gated-by": "example.com/a"}
    return [
        *nodes.values(),
        objects.node("loose"),
        *objects.fabric(),
        *objects.queue("team", 200),
        objects.kueue("WorkloadPriorityClass", "urgent", value=77),
        *(each for n in (1, 2, 3) for each in running(f"small-{n}", [f"r01-n0{n}"], gpus=1)),
        *running("steady", ["r02-n01"]),
        *running("stuck", [f"r03-n0{slot}" for slot in range(1, 5)]),
        *running("moving", ["r04-n01"]),
        *running("silent", ["r04-n02"]),
        *waiting,
    ]


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    with dashboard(tmp_path_factory.mktemp("use") / "a.json", cluster(), "--now", NOW) as address:
        yield address


@pytest.fixture(scope="module")
def later_url(tmp_path_factory):
    """The same cluster, a little later: a job has taken the idle nodes of r02."""
    items = [*cluster(), *running("taker", ["r02-n02", "r02-n03", "r02-n04"])]
    dump = tmp_path_factory.mktemp("use") / "b.json"
    with dashboard(dump, items, "--now", "2026-03-01T12:02:30Z") as address:
        yield address


class Live:
    """Makes dumps look like one live cluster to a page. Requests can be made to hang or fail."""

    def __init__(self, page, url):
        self.url, self.hanging, self.failing, self.held = url, (), (), []
        page.route("**/api/*", self.answer)

    def answer(self, route):
        path = route.request.url.partition("/api/")[2]
        if path.startswith(self.hanging):
            return self.held.append(route)
        if path.startswith(self.failing):
            return route.abort()
        response = route.fetch(url=f"{self.url}api/{path}")
        body = response.body().replace(b'"live":false', b'"live":true')
        return route.fulfill(response=response, body=body)

    def recover(self):
        self.hanging = self.failing = ()
        while self.held:
            self.answer(self.held.pop())


def tile(page, label):
    return page.locator(".tile", has=page.get_by_text(label, exact=True)).locator("strong")


def row(page, text):
    return page.locator("tbody tr", has=page.get_by_role("link", name=text, exact=True))


def test_racks_marks_and_names_the_domains_with_room_for_a_chosen_size(url, lax_page, run, saved):
    page = lax_page
    page.goto(f"{url}#/racks/hall/b1")
    size, room = page.get_by_label("Room for a job of"), page.locator(".room")
    expect(size).to_have_value("16")
    expect(room).to_contain_text("No rack has room")
    unmarked = page.evaluate("document.querySelector('canvas').toDataURL()")
    size.fill("12")
    expect(room.locator("li").first).to_have_text("In one rack: b1 / r02")
    expect(row(page, "r01").locator("td")).to_have_text(["r01", "no", "13", "3", "16", "4", "0"])
    expect(row(page, "r02").locator("td").nth(1)).to_have_text("1 job")
    assert page.evaluate("document.querySelector('canvas').toDataURL()") != unmarked
    for key, marked in (("ArrowDown", False), ("ArrowRight", False), ("ArrowDown", True)):
        page.locator("canvas").press(key)
        assert ("room for a job of 12 GPUs" in page.inner_text(".tip")) == marked
    room.get_by_role("link", name="b1 / r02").click()
    expect(page.locator("main h1")).to_have_text("hall / b1 / r02")
    expect(size).to_have_value("12")
    size.fill("9999")
    expect(room).to_contain_text("even with nothing running")
    size.fill("1.5")
    expect(room).to_contain_text("whole number")
    out = run("map", saved(cluster()), "--now", NOW, "--gpus", 12)[1]
    assert "The room is in b1/r02." in out


def test_a_job_on_a_failed_node_says_so_and_what_happens_when(url, page):
    page.goto(f"{url}#/jobs")
    expect(row(page, "default/steady").locator(".badge.good")).to_have_text("Running")
    for job, state, told in (
        ("stuck", "Stalled", "r03-n01 failed.* requeued at 2026-03-01 12:"),
        ("moving", "Stalled: swap due", "r04-n01 failed.* r04-n0[34]"),
        ("silent", "Node not ready", "r04-n02 is not ready.* 2026-03-01 12:04:00 UTC"),
    ):
        page.goto(f"{url}#/jobs")
        expect(row(page, f"default/{job}").locator(".badge")).to_have_text(state)
        row(page, f"default/{job}").get_by_role("link").first.click()
        expect(page.locator(".verdict .badge")).to_have_text(state)
        expect(page.locator(".verdict")).to_contain_text(re.compile(told))
    page.goto(url)
    expect(tile(page, "Running jobs")).to_contain_text("3 in trouble")
    expect(card(page, "Jobs in trouble")).to_contain_text("default/stuck")
    page.goto(f"{url}#/calendar")
    expect(card(page, "b1 / r03").locator(".badge")).to_have_text("Stalled")
    expect(card(page, "b1 / r02").locator(".badge")).to_have_text("Running")


def test_no_answer_looks_live_once_it_is_stale(url, later_url, lax_page):
    page, live = lax_page, Live(lax_page, url)
    dot, banner, verdict = (page.locator(each) for each in ("#source.live", "#trouble", ".verdict"))
    page.clock.install()
    page.goto(f"{url}#/what-if")
    page.get_by_label("Pods", exact=True).fill("3")
    page.keyboard.press("Enter")
    expect(verdict).to_contain_text("Can start now")
    # What is typed and not yet asked must neither be lost nor be answered.
    page.get_by_label("Pods", exact=True).fill("1")
    live.url = later_url
    expect(verdict).to_contain_text("No room in its shape")
    expect(page.get_by_label("Pods", exact=True)).to_have_value("1")

    for question in ("overview", "what-if"):
        expect(dot).to_be_visible()
        with page.expect_request(re.compile(f"/api/{question}")):
            live.hanging, live.url = (question,), url if live.url == later_url else later_url
        page.clock.run_for(7000)
        expect(dot).to_be_hidden()
        expect(banner).to_contain_text("out of date")
        live.recover()
        expect(banner).to_be_hidden()
    page.unroute_all(behavior="ignoreErrors")


def test_a_failed_request_is_tried_again_and_its_banner_stays_on_its_own_page(url, lax_page):
    page, banner = lax_page, lax_page.locator("#trouble")
    page.route("**/api/job?*", lambda route: route.abort())
    page.goto(f"{url}#/jobs")
    page.get_by_role("link", name="default/steady").click()
    expect(banner).to_contain_text("does not answer")
    page.get_by_role("link", name="Health").click()
    expect(page.locator("main h1")).to_have_text("Node health")
    assert banner.is_hidden()
    page.go_back()
    expect(banner).to_be_visible()
    page.unroute("**/api/job?*")
    expect(page.locator(".verdict")).to_contain_text("Running")
    expect(banner).to_be_hidden()


def test_pages_agree_on_places_in_line_health_and_what_the_tiles_count(url, page):
    for job, place in (("paused", ""), ("next", "1"), ("last", "2")):
        page.goto(f"{url}#/queues")
        expect(row(page, f"default/{job}").locator("td").first).to_have_text(place)
        row(page, f"default/{job}").get_by_role("link").click()
        expect(page.locator(".verdict")).to_be_visible()
        assert tile(page, "Place in line").all_inner_texts() == [place] * bool(place)

    page.goto(f"{url}#/health")
    counts = {"healthy": "17", "suspect": "2", "faulty": "2", "not ready": "1", "cordoned": "4"}
    for label, number in counts.items():
        expect(tile(page, label)).to_have_text(number)
    unwell = card(page, "Unwell nodes").locator("tbody td:first-child")
    expect(unwell).to_have_text(["r03-n01", "r04-n01", "r04-n02", "r05-n01"])
    expect(row(page, "r05-n01").locator(".badge")).to_have_text(["suspect", "cordoned"])
    expect(row(page, "r05-n02").locator(".badge")).to_have_text(["healthy", "cordoned"])

    page.goto(url)
    whole, hall = (
        page.get_by_role("group", name=n) for n in ("The whole cluster", "Topology hall")
    )
    expect(whole).to_contain_text("31 of 84")
    expect(whole).to_contain_text("2 suspect")
    expect(whole).not_to_contain_text("slots")
    expect(hall).to_contain_text("31 of 80")
    expect(hall).to_contain_text("Free 16-GPU slots")
    expect(row(page, "b2").locator("td").last).to_have_text("1")


def test_on_a_phone_the_map_stays_in_sight_and_tables_can_be_read(url, later_url, lax_page):
    page, live = lax_page, Live(lax_page, url)
    page.set_viewport_size(PHONE)
    page.goto(url)
    for title in ("hall / b1", "hall / b1 / r01"):
        page.locator("canvas").click(position={"x": 12, "y": 36})
        expect(page.locator("main h1")).to_have_text(title)
        expect(page.locator("main h1")).to_be_in_viewport()
        expect(page.locator("canvas")).to_be_in_viewport(ratio=0.9)

    for name, text in (
        ("queues", "In the way|needs|waits until"),
        ("health", "condition GpuMemWatch"),
        ("jobs", "r03-n01 failed"),
    ):
        page.goto(f"{url}#/{name}")
        box = page.locator("td").get_by_text(re.compile(text)).first.bounding_box()
        assert box["width"] > 250 and box["x"] + box["width"] <= PHONE["width"]
        assert page.evaluate("document.documentElement.scrollWidth") == PHONE["width"]

    page.goto(f"{url}#/what-if")
    page.get_by_label("Pods", exact=True).fill("2")
    page.keyboard.press("Enter")
    expect(page.locator(".verdict")).to_be_in_viewport(ratio=0.9)
    assert tile(page, "Bandwidth").bounding_box()["height"] < 40  # Its one word is not broken.

    page.goto(f"{url}#/queues")
    in_use = page.get_by_role("columnheader", name="In use").bounding_box()
    assert in_use["x"] + in_use["width"] <= PHONE["width"]
    quotas = page.locator(".scrolls", has_text="Borrowed")
    scrolled = quotas.evaluate("(table) => { table.scrollLeft = 30; return table.scrollLeft; }")
    live.url = later_url
    expect(quotas).to_contain_text("43")
    assert quotas.evaluate("(table) => table.scrollLeft") == scrolled > 0
    page.unroute_all(behavior="ignoreErrors")


def test_the_keyboard_keeps_its_node_while_it_zooms_in_and_out(url, page):
    page.goto(url)
    for key in ("ArrowDown", "ArrowRight", "ArrowDown"):
        page.locator("canvas").press(key)
    inward = [("Enter", title) for title in ("hall / b1", "hall / b1 / r02", "Node r02-n02")]
    outward = [("Backspace", title) for title in ("hall / b1 / r02", "hall / b1", "hall")]
    for key, title in inward + outward:
        page.keyboard.press(key)
        expect(page.locator("main h1")).to_have_text(title)
        if title.startswith("hall"):
            expect(page.locator("canvas")).to_be_focused()
            expect(page.locator(".tip")).to_contain_text("r02-n02")


def test_addresses_keep_the_search_and_can_be_typed(url, page):
    page.goto(f"{url}#/jobs")
    page.get_by_label("Find").fill("default/stea")
    page.get_by_role("link", name="default/steady").click()
    expect(page).to_have_url(f"{url}#/job/default/steady")
    page.go_back()
    expect(page.get_by_label("Find")).to_have_value("default/stea")
    expect(page.get_by_role("heading", level=2)).to_have_text("1 job")
    jobs = page.request.get(f"{url}api/overview").json()["jobs"]
    key = next(job["key"] for job in jobs if job["ref"] == "default/last")
    for typed, name in (("default/next",) * 2, ("stuck",) * 2, (key.replace("/", "%2F"), "last")):
        page.goto(f"{url}#/job/{typed}")
        expect(page.locator("main h1")).to_have_text(re.compile(f"^Job .*{name}$"))
    page.goto(f"{url}#/job/nobody")
    expect(page.locator("main")).to_contain_text("No job of this name")


def test_what_if_names_the_field_that_is_wrong_and_drops_nothing(url, lax_page):
    page = lax_page
    for query, label in (
        ("priority=high", "Priority"),
        ("pods=many", "Pods"),
        ("gpus=-1", "GPUs a pod"),
        ("minutes=1.5", "Time limit, minutes"),
        ("cpu=lots", "CPU a pod"),
        ("memory=5GB", "Memory a pod"),
        ("sliceSize=2", "Pods a slice"),
        (f"pods=2&sliceSize=3&sliceLevel={RACK}", "Pods a slice"),
        (f"sliceLevel={RACK}", "Slice level"),
        ("level=no good", "Level"),
        (f"level={RACK}&mode=firm", "The level is"),
        ("queue=team", "Queue"),
        ("resource=cpu", "GPU resource"),
        ("selector=zone", "Node selector"),
        ("selector=a=1,a=2", "Node selector"),
        ("tolerates=a=b:NoSchedule", "Tolerates taints"),
        ("pods=1&pods=2", "Pods"),
    ):
        page.goto(f"{url}#/what-if/{query}")
        expect(page.get_by_label(label, exact=True)).to_have_attribute("aria-invalid", "true")
        told = page.inner_text(".problem")
        assert told.startswith(f"{label}: "), query
        assert not re.search(r"`|\$|spec\.|x-k8s|Expected|\bint\b|\bstr\b", told), told
        page.goto(f"{url}#/health")
    page.goto(f"{url}#/what-if/colour=red")
    expect(page.locator(".problem")).to_contain_text("no field 'colour'")
    page.goto(f"{url}#/what-if/pods=1&priority=urgent")
    expect(page.locator(".tile", has_text="priority 77")).to_be_visible()
