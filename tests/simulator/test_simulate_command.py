"""`closeknit simulate`, and its report in a real browser."""

import json
import os
import subprocess
import sys

import pytest
from replaying import COLUMNS, PREEMPTS, hall, row

from closeknit.sandbox.objects import policy

HOSTILE = "</script><img src=x onerror=alert(1)>\x1b[31m"


@pytest.fixture
def inputs(desk):
    rows = [
        row(HOSTILE, 0, 7200, 2),
        row("high", 2400, 600, 1, priority=9),
        row(f"huge{HOSTILE}", 0, 60, 9),
    ]
    trace = desk.save("trace.csv", "\n".join([COLUMNS, *rows]))
    return [desk.save("cluster.json", hall()), "--trace", trace]


def test_runs_stand_side_by_side_with_a_files_changes_laid_over(run, desk, inputs):
    changes = desk.save("preempting.json", hall(**PREEMPTS)[-2:])
    arguments = ["simulate", *inputs, "--compare", changes, "--compare", "kueue-strict"]
    status, out, err = run(*arguments, "-o", "json")
    assert (status, err) == (0, "")
    assert [(each["name"], each["evictions"]) for each in json.loads(out)["runs"]] == [
        ("closeknit", 0),
        ("preempting.json", 1),
        ("kueue-strict", 0),
    ]
    _, text, _ = run(*arguments)
    assert ["Evictions", "0", "1", "0"] in [line.split() for line in text.splitlines()]
    assert "a model of Kueue's policies" in text and "never fits" in text and "\x1b" not in text


def test_what_cannot_change_a_replay_is_pointed_out(desk):
    def warnings(cluster, **options):
        return "\n".join(desk.experiment(cluster, [row("a", 0, 60)], **options).warnings)

    def under(**spec):
        return warnings(hall(), compare=[desk.save("new.json", [policy(**spec)])])

    assert not under(checkpoints={"maxWait": "1m"}, timeouts={"repair": "1m"})
    assert "run again with --checkpoint-every" in under(checkpoints={"interval": "10m"})
    assert "run again with --restart-cost" in under(checkpoints={"restartCost": "1m"})
    assert "only repair has an effect" in under(timeouts={"start": "1m"})
    assert "--window begins after" in warnings(hall(), window="3d:21d")
    assert "There is no Topology" in warnings(hall()[:2])


def test_a_tables_jobs_tolerate_only_the_taints_that_every_gpu_node_has(desk):
    cluster, cloud = hall(nodes=4), {"key": "nvidia.com/gpu", "effect": "NoSchedule"}
    for node in cluster[:4]:
        node["spec"] = {"taints": [cloud]}
    cluster[0]["spec"]["taints"].append({"key": "reserved", "effect": "NoSchedule"})
    cluster[1]["status"]["conditions"].append({"type": "GpuMemWatch", "status": "True"})
    cluster[2]["metadata"]["labels"] = {}
    rows = [row("a", 0, 60), row("b", 0, 60)]
    _, events = desk.replay(cluster, rows)
    assert [each["nodes"] for each in events if "nodes" in each] == [["r01-n04"]] * 2
    assert desk.experiment(cluster, rows).warnings[-1].endswith("as idle: r01-n02 and r01-n03.")


def test_the_same_input_gives_the_same_bytes(desk):
    changes = desk.save("policy.json", [policy(defragmentation={"enabled": True})])
    command = [sys.executable, "-m", "closeknit", "simulate", changes, "--preset", "nvl72:2"]
    command += ["--trace", "generate:jobs=120,load=1.5", "--faults", "mtbf=2d,repair=1h"]
    outputs = []
    for seed in "12":
        events, report = desk.folder / f"{seed}.jsonl", desk.folder / f"{seed}.html"
        printed = subprocess.check_output(
            [*command, "--events", events, "--report", report],
            env=os.environ | {"PYTHONHASHSEED": seed},
        )
        outputs.append((printed, events.read_bytes(), report.read_bytes()))
    assert outputs[0] == outputs[1]


@pytest.mark.parametrize(
    ("more", "said"),
    [
        (["--compare", "slurm"], "neither a file nor one of kueue"),
        (["--preset", "nvl72:0"], "--preset: 'nvl72:0'"),
        (["--restart-cost", "5"], "--restart-cost: '5' is not a duration"),
        (["--window", "2d:1d"], "--window: it must end after"),
        (["--speed-up", "0"], "--speed-up"),
        (["--report", "no/such/folder/r.html"], "in a folder that exists"),
    ],
)
def test_a_bad_option_is_one_line_and_exit_2(run, inputs, more, said):
    status, out, err = run("simulate", *inputs, *more)
    assert (status, out, err.count("\n")) == (2, "", 1) and said in err


def test_an_input_is_never_overwritten(run, desk, inputs):
    status, _, err = run("simulate", *inputs, "--events", inputs[-1])
    assert status == 2 and "already uses that file" in err
    assert (desk.folder / "trace.csv").read_text().startswith(COLUMNS)


def test_the_report_draws_each_moment_of_each_run_and_keeps_names_as_text(run, desk, inputs, page):
    report = desk.folder / "report.html"
    assert run("simulate", *inputs, "--compare", "kueue-preempt", "--report", report)[0] == 0
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    page.goto(report.as_uri())

    def first_node():
        page.focus("canvas")
        for key in ("Escape", "ArrowDown"):
            page.keyboard.press(key)
        return page.inner_text("#map .tip")

    def colour():
        return page.evaluate(
            "[...document.querySelector('canvas').getContext('2d').getImageData(9, 20, 1, 1).data]"
        )

    page.fill("#frame", "0")
    assert "8 of 8 GPUs in use" in page.inner_text("#moment")
    assert "b1 / r01 / r01-n01" in first_node() and HOSTILE[:-5] in first_node()
    light = colour()
    page.emulate_media(color_scheme="dark")
    page.fill("#frame", "60")
    assert colour() != light and light[3] == 255
    assert "8 of 8 GPUs in use, and 4 asked for" in page.inner_text("#moment")
    page.select_option("#run", label="kueue-preempt")
    assert "4 of 8 GPUs in use, and 8 asked for" in page.inner_text("#moment")
    assert "high (q)" in first_node()
    assert page.locator("#charts path").count() == 2 * 6
    evictions = page.locator("#figures tr", has_text="Evictions").locator("td")
    assert evictions.all_inner_texts()[:2] == ["\u2713 0", "1"]
    assert "never fits" in page.inner_text("#notes")
    assert (page.locator("img").count(), requests) == (0, [report.as_uri()])
