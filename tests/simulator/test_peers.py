"""The benchmarks against other schedulers: how they judge answers, and the live replay's clock."""

import json
from argparse import Namespace
from importlib import import_module
from pathlib import Path

import pytest

from closeknit.sandbox.objects import BLOCK, RACK


@pytest.fixture
def load(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
    return import_module


@pytest.fixture
def case(load, tmp_path):
    line = {
        "name": "c",
        "free_gpus": [[[8, 8, 8, 8], [8, 8, 4]], [[8, 8]]],
        "pods": 4,
        "gpus_per_pod": 8,
        "mode": "required",
        "level": "block",
        "rack_slice": 2,
        "fewest": [1, 1, 4],
        "kueue": None,
    }
    (tmp_path / "cases.jsonl").write_text(json.dumps(line))
    return load("peers.placement_cases").read_cases(tmp_path / "cases.jsonl")[0]


@pytest.mark.parametrize(
    ("nodes", "expected"),
    [
        ("b0-r0-n0 b0-r0-n1 b0-r0-n2 b0-r0-n3", "fewest"),
        ("b0-r0-n0 b0-r0-n1 b0-r1-n0 b0-r1-n1", "wider"),
        ("b0-r0-n0 b0-r1-n0 b0-r0-n1 b0-r1-n1", "broken"),  # Its slices are split.
        ("b0-r0-n0 b0-r0-n1 b1-r0-n0 b1-r0-n1", "broken"),  # It leaves the block.
        ("b0-r0-n0 b0-r0-n1 b0-r1-n0 b0-r1-n2", "broken"),  # A node lacks the GPUs.
        ("b0-r0-n0 b0-r0-n1", "broken"),
        ("", "refused"),
    ],
)
def test_a_placement_is_judged_by_its_rules_and_then_by_its_span(load, case, nodes, expected):
    assert load("peers.placement_cases").verdict(case, nodes.split() or None) == expected


def test_closeknit_is_asked_through_plan(load, case):
    assert load("peers_placement").planned(case) == [f"b0-r0-n{n}" for n in range(4)]


def test_each_peer_gets_the_whole_gang_or_says_that_it_cannot(load):
    peers = load("peers")
    job = peers.Job("train", 8, required=BLOCK, rack_slice=4)
    setup = peers.Setup([peers.Queue("q0", 32)])
    spreads = set()
    for kind in peers.KINDS:
        scheduler = kind(None, None, setup)
        jobs = [each for each in scheduler.manifests(job) if each["kind"] == "Job"]
        assert sum(each["spec"]["parallelism"] for each in jobs) == 8
        assert {peers.job_of(each["spec"]["template"]) for each in jobs} == {"train"}
        try:
            scheduler.manifests(job._replace(spread=[(RACK, 1)]))
        except peers.CannotExpress:
            continue
        spreads.add(kind.name)
    assert spreads == {"closeknit", "Volcano"}


def test_a_live_replay_of_closeknit_gives_the_simulated_figures(load, binaries):
    """A large job waits for a checkpoint of the job that it evicts, so the clock must be right."""
    replay = load("peers_replay")
    shape = {"pods": 4, "gpus_per_pod": 4, "required": RACK, "preferred": "", "slice_size": ""}
    small = {"duration": 20_000, "queue": "lab", "priority": 0, **shape}
    rows = [small | {"name": f"small-{n}", "submit": 100 * n + 1} for n in range(4)]
    large = {"name": "large", "submit": 3000, "duration": 900, "queue": "prod", "priority": 100}
    rows.append(small | large)
    experiment = replay.experiment_for(rows, 6, {})
    predicted = experiment.run(experiment.variants[0]).figures
    options = Namespace(kueue_checkout=None, events=None, policy={})
    live = replay.play(replay.Closeknit, options, rows, experiment)
    assert predicted.evictions == 1
    assert predicted.delay_by_queue["prod"].mean_hours > 0
    assert replay.columns(live) == pytest.approx(replay.columns(predicted))
