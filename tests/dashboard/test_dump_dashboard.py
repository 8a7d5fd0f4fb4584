"""`closeknit dashboard` on files, with no cluster."""

import asyncio
import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPConnection
from urllib.parse import urlsplit

import pytest
from aiohttp.test_utils import TestClient, TestServer, make_mocked_request
from playwright.sync_api import expect
from serving import dashboard

from closeknit.controller.runtime.addresses import Address
from closeknit.dashboard.guard import Guard, Visitor
from closeknit.dashboard.site import Site
from closeknit.sandbox import objects
from closeknit.sandbox.objects import RACK

HOSTILE = "<img src=x onerror=alert(1)>\"'/#%</script>"


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    """Racks 9 and 10 hold `train` and `other`. A third rack, and much else, has a hostile name."""
    odd = objects.node(f"n{HOSTILE}", {objects.BLOCK: "b9", RACK: HOSTILE, HOSTILE: HOSTILE})
    odd["status"]["conditions"] += [{"type": "GpuMemWatch", "status": "True", "message": HOSTILE}]
    nodes = objects.racks([9, 10], 2)
    for node in nodes:
        node["metadata"]["labels"][RACK] = node["metadata"]["labels"][RACK].replace("r09", "r9")
    items = [
        *nodes,
        odd,
        *objects.fabric(),
        *objects.queue("team", 16, preemption={"withinClusterQueue": "LowerPriority"}),
        *objects.queue(f"z{HOSTILE}".replace("/", ""), 4),
        objects.job("train", 2, queue="team", required=RACK, node_selector={RACK: "r9"}),
        objects.job("other", 1, queue="team", required=RACK),
        objects.job(f"j{HOSTILE}", 2, queue="team", required=RACK),
    ]
    dump = tmp_path_factory.mktemp("dump") / "<b>dump.json"
    with dashboard(dump, items, "--planned") as address:
        yield address


def test_the_keyboard_zooms_from_hall_to_job_and_back(url, page):
    page.goto(url)
    heading, keys = page.locator("main h1"), page.keyboard
    expect(heading).to_have_text("hall")
    while not page.evaluate("document.activeElement.matches('canvas')"):
        keys.press("Tab")
    keys.press("ArrowDown")
    for title in ("hall / b3", "hall / b3 / r9", "Node r09-n01"):
        keys.press("Enter")
        expect(heading).to_have_text(title)
    expect(page.locator(".gpus li")).to_have_text(["default/train"] * 4)
    keys.press("Backspace")
    expect(heading).to_have_text("hall / b3 / r9")
    while page.evaluate("document.activeElement.textContent") != "default/train":
        keys.press("Tab")
    keys.press("Enter")
    expect(heading).to_have_text("Job default/train")


def test_dark_mode_reaches_the_map_and_nothing_is_fetched_from_elsewhere(url, page):
    asked = []
    page.on("request", lambda request: asked.append(request.url))
    page.goto(url)
    page.wait_for_selector("canvas")
    colours = """() => [getComputedStyle(document.body).backgroundColor,
        document.querySelector("canvas").toDataURL()]"""
    light = page.evaluate(colours)
    page.emulate_media(color_scheme="dark")
    while (dark := page.evaluate(colours))[1] == light[1]:
        page.wait_for_timeout(50)
    (bright, *_), (dim, *_) = (map(int, re.findall(r"\d+", each[0])) for each in (light, dark))
    assert dim < 50 < 200 < bright
    assert all(each.startswith(url) for each in asked)


def test_hostile_names_stay_text_on_every_page(url, page):
    def shows(text):
        expect(page.locator("main")).to_contain_text(text)
        assert page.locator("body :is(img, script), #source b").count() == 0

    page.goto(url)
    shows(f"j{HOSTILE}")
    expect(page.locator("#source")).to_contain_text("<b>dump.json")
    for tab, link, text in (
        ("Queues", f"default/j{HOSTILE}", f"Job default/j{HOSTILE}"),
        ("Jobs", f"default/j{HOSTILE}", "In the way"),
        ("Health", f"n{HOSTILE}", f"Node n{HOSTILE}"),
        ("Health", f"b9 / {HOSTILE}", f"hall / b9 / {HOSTILE}"),
    ):
        page.get_by_role("link", name=tab, exact=True).click()
        shows(link)
        page.get_by_role("link", name=link, exact=True).click()
        shows(text)
    page.locator("canvas").press("ArrowDown")
    shows(f"b9 / {HOSTILE} / n{HOSTILE}")


def test_what_if_says_where_a_job_would_go_and_what_it_would_evict(url, lax_page):
    page = lax_page
    page.goto(f"{url}#/what-if")
    verdict = page.locator(".verdict")

    def ask(**fields):
        for name, value in fields.items():
            page.fill(f"[name={name}]", value)
        page.keyboard.press("Enter")

    ask(pods="3")
    expect(verdict).to_contain_text("Never fits")
    ask(pods="1", memory="plenty")
    expect(page.locator(".problem")).to_contain_text("plenty")
    ask(pods="2", priority="10", memory="")
    expect(verdict).to_contain_text("Can start now")
    # The address holds the question.
    page.reload()
    expect(page.locator("section", has_text="It would evict").last).to_contain_text("default/other")
    expect(page.locator("section", has_text="Pod set")).to_contain_text("r10-n01")
    page.goto(page.url.replace("team", "gone"))
    expect(verdict).to_contain_text("gone")
    page.get_by_role("link", name="Jobs").click()
    page.get_by_label("Find").fill("oth")
    expect(page.locator("tbody tr")).to_contain_text(["Running"])
    expect(page.get_by_role("heading", level=2)).to_have_text("1 job")


def test_a_page_that_reaches_a_standby_tries_again_for_the_leader(url, lax_page):
    async def from_a_standby():
        site = Site(None, Guard(None), lambda: "It stands by.")
        async with TestClient(TestServer(site.app(), host="127.0.0.1")) as client:
            response = await client.get("/api/what-if")
            assert response.headers["Connection"] == "close"
            return {
                "status": response.status,
                "headers": {"Retry-After": response.headers["Retry-After"]},
            }

    with ThreadPoolExecutor() as pool:  # Playwright has this thread's event loop.
        refusal = pool.submit(asyncio.run, from_a_standby()).result()
    lax_page.route("**/api/what-if?*", lambda route: route.fulfill(**refusal), times=3)
    lax_page.goto(f"{url}#/what-if")
    lax_page.get_by_role("button", name="Ask").click()
    expect(lax_page.locator(".verdict")).to_contain_text("Never fits")


@pytest.mark.parametrize(
    ("method", "path", "options", "status"),
    [
        ("GET", "/api/overview", {}, 200),
        ("POST", "/api/what-if", {"body": "{}"}, 405),
        ("GET", "/api/overview", {"body": "x" * 1000}, 413),
        ("GET", "/api/node?name=" + "x" * 3000, {}, 414),
        ("GET", "/api/overview", {"headers": {"Cookie": "x" * 20_000}}, 400),
        ("GET", "/api/what-if?queue=default/team&pods=999999999&gpus=4", {}, 400),
        ("GET", "/api/overview", {"headers": {"Host": "rebound.example"}}, 403),
        ("GET", "/api/overview", {"headers": {"Forwarded": "for=192.0.2.7"}}, 403),
        ("GET", "/api/overview", {"headers": {"Sec-Fetch-Site": "cross-site"}}, 403),
    ],
    ids=lambda value: str(value)[:24],
)
def test_what_is_refused(url, method, path, options, status):
    with closing(HTTPConnection(urlsplit(url).netloc, timeout=60)) as link:
        link.request(method, path, **options)
        response = link.getresponse()
        assert (response.status, b"r09-n01" in response.read()) == (status, status == 200)


@pytest.mark.parametrize(
    ("peer", "admitted"),
    [("127.0.0.1", True), ("::1", True), ("127.0.0.6", False), ("192.0.2.7", False)],
)
def test_a_stranger_cannot_claim_to_be_local(peer, admitted):
    async def verdict():
        request = make_mocked_request("GET", "/", {"Host": "localhost:8080"}).clone(remote=peer)
        return await Guard(None).check(request)

    assert isinstance(asyncio.run(verdict()), Visitor) == admitted


@pytest.mark.parametrize("address", [":8080", "192.0.2.7:8080"])
def test_a_dump_is_served_on_loopback_only(run, saved, monkeypatch, address):
    monkeypatch.setattr(Address, "bind", lambda *_: pytest.fail("it tried to listen"))
    status, _, err = run("dashboard", saved(objects.racks([1])), "--listen", address)
    assert (status, "not a loopback address" in err) == (2, True)
