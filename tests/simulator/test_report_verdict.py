"""The report says which run did better, and its charts agree with its map."""

import re

import pytest
from msgspec.structs import replace

from closeknit.simulator.metrics import Delay, Figures, Window
from closeknit.views.figures import figure_rows
from closeknit.views.verdict import verdict


def figures(name, goodput=0.8, delay=2.0, lost=10.0, **changes):
    blank = Figures(**dict.fromkeys(Figures.__struct_fields__, 0))
    empty = {"never_started": [], "bookings": [], "bandwidth": None, "window": Window(0, 1)}
    empty |= {key: {} for key in ("delay_by_queue", "delay_by_size", "effective_time_by_size")}
    found = replace(blank, **empty, name=name, gpus=8, finished=5, goodput=goodput)
    delays = Delay(5, *[delay] * 4) if delay else None
    return replace(found, delay=delays, lost_gpu_hours=lost, **changes)


@pytest.mark.parametrize(
    ("others", "told"),
    [
        ([], "a had a goodput of 80.0% and a mean delay of 2.00 h. Add --compare"),
        ([figures("b", goodput=0.80001)], "no run did better"),
        ([figures("b", 0.9)], "b did better than a, with higher goodput (90.0% against 80.0%)."),
        ([figures("b", lost=11)], "a did better than b, with less lost work"),
        ([figures("b", delay=1, lost=30)], "but lost more work than a (30.0 against 10.0"),
        (
            [figures("b", 0.9, 3)],
            "every count: b had higher goodput (90.0% against 80.0%) and a had",
        ),
        (
            [figures("b", delay=1, finished=4)],
            "every count: a had more finished jobs (5 against 4)",
        ),
        ([figures("b", 0, None, finished=0)], "a did better than b, with more finished jobs"),
        ([figures("b", 0.4, 1, gpus=16)], "b did better than a, with a shorter mean delay"),
        (
            [figures("b", 0.7), figures("c", 0.9)],
            "c did best, with higher goodput (90.0% against 80",
        ),
        ([figures("b", 0.7), figures("c")], "a and c did best"),
    ],
)
def test_the_verdict(others, told):
    assert told in verdict([figures("a"), *others])


def test_only_a_value_that_is_better_is_marked():
    def marked(*runs):
        return {row.label: row.best for row in figure_rows(runs) if row.best}

    other = figures("b", 0.9, 3, 10.01, occupancy=0.95)
    assert marked(figures("a"), other) == {"Goodput": [1], "Delay, mean (p95)": [0]}
    assert marked(figures("a"), replace(other, gpus=16)) == {"Delay, mean (p95)": [0]}


def test_the_report_opens_with_the_verdict_and_its_charts_agree_with_its_map(run, tmp_path, page):
    report = tmp_path / "report.html"
    inputs = ["--preset", "nvl72:2", "--trace", "generate:jobs=80,load=1.5", "--compare", "blind"]
    assert run("simulate", *inputs, "--report", report)[0] == 0
    page.goto(report.as_uri())
    assert page.inner_text("h1 + p").startswith("In this simulation, ")
    assert page.locator("section").first.locator("#figures .best").count()
    assert "progress that jobs kept" in page.inner_text("#figures tbody tr")

    def read_out(title):
        """The first run's value in a chart's tooltip, with the pointer at the map's instant."""
        chart = page.locator("figure", has_text=title)
        chart.scroll_into_view_if_needed()
        cursor = chart.locator(".cursor").bounding_box()
        page.mouse.move(cursor["x"] + cursor["width"] / 2, cursor["y"] + 20)
        shown = re.search(r"closeknit: ([\d.,]+)", chart.locator(".tip").inner_text())[1]
        assert f"closeknit: {shown}" in chart.locator(".values").inner_text()
        return float(shown.replace(",", ""))

    page.set_viewport_size({"width": 700, "height": 900})  # One wide chart to a row.
    seen = set()
    for frame in range(3, int(page.get_attribute("#frame", "max")), 17):
        page.fill("#frame", str(frame))
        told = re.search(r"(\d+) of (\d+) GPUs in use, and ([\d,]+)", page.inner_text("#moment"))
        used, gpus, waiting = (int(each.replace(",", "")) for each in told.groups())
        assert read_out("GPUs in use") == pytest.approx(100 * used / gpus, abs=0.051)
        assert read_out("waiting jobs") == waiting
        seen.add((used, waiting))
    assert len(seen) > 4
    shown = page.input_value("#frame")
    page.fill("#frame", "0")
    page.locator("#charts svg").first.click()
    assert page.input_value("#frame") not in ("0", shown)

    colours = "(keys) => keys.map((key) => getComputedStyle(key).backgroundColor)"
    for scheme in ("light", "dark"):
        page.emulate_media(color_scheme=scheme)
        queues, runs = (page.locator(f"#{k}-key i").evaluate_all(colours) for k in ("map", "run"))
        assert len(set(runs)) == 2 and set(runs).isdisjoint(queues)
    page.mouse.move(0, 0)
    page.set_viewport_size({"width": 390, "height": 700})
    page.wait_for_function("() => document.documentElement.scrollWidth === 390")
