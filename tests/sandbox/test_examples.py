"""Each example does what its README says."""

import json
import shutil
import subprocess
import sys
from collections import Counter, defaultdict
from datetime import datetime
from pathlib import Path

import pytest
import yaml

from closeknit.cli import main
from closeknit.engine.preemption.cost import DISTURBANCE

EXAMPLES = Path(__file__).resolve().parents[2] / "examples"
HALL = EXAMPLES / "defragmentation"


@pytest.fixture
def plan(capsys):
    def run(*arguments):
        with pytest.raises(SystemExit) as ending:
            main(["plan", "-o", "json", *map(str, arguments)])
        assert ending.value.code == 0
        result = json.loads(capsys.readouterr().out)
        return {entry["name"]: entry for entry in result["workloads"]}, result["warnings"]

    return run


def items(path):
    return yaml.safe_load(path.read_text())["items"]


def rack_of(node):
    return node.split("-")[1]


def split(entry, domain_of=rack_of):
    return sorted(Counter(domain_of(pod["node"]) for pod in entry["pods"]).values())


def tier_2_of(node):
    return (int(node.removeprefix("h100-")) - 1) // 4


def test_nvl72_shows_each_kind_of_placement(plan):
    jobs, warnings = plan(EXAMPLES / "nvl72")
    assert {name: split(entry) for name, entry in jobs.items()} == {
        "sliced": [16, 16],
        "one-rack": [10],
        "layered": [8, 16],
        "insists": [],
        "settles": [1, 2],
    }
    for name in ("sliced", "layered", "settles"):
        assert len(split(jobs[name], lambda node: rack_of(node) <= "r02")) == 1
    assert jobs["insists"]["reason"] == "TopologyPlacementFailed"
    assert warnings == []


def test_cloud_runs_inside_a_tier_waits_or_goes_one_level_up(plan):
    jobs, warnings = plan(EXAMPLES / "cloud")
    assert split(jobs["small-required"], tier_2_of) == [2]
    assert jobs["large-required"]["state"] == "pending"
    assert "tier-2" in jobs["large-required"]["message"]
    assert split(jobs["large-preferred"], tier_2_of) == [2, 3]
    assert ["h100-unlabelled" in warning for warning in warnings] == [True]


def test_cloud_does_the_same_through_kubectl(sandbox, serve):
    sandbox.kubectl("apply", "-f", EXAMPLES / "cloud")
    for job, pods, domains in (("small-required", 2, 1), ("large-preferred", 5, 2)):
        running = sandbox.wait_running(job, pods)
        assert len({tier_2_of(pod["spec"]["nodeName"]) for pod in running}) == domains
    assert sandbox.pods("large-required") == []


def test_without_the_policy_512_gpus_wait_though_520_are_free(plan):
    jobs, _ = plan(*sorted(HALL.glob("[1-5]*.yaml")), HALL / "running")
    frontier = jobs.pop("frontier")
    assert (frontier["reason"], frontier["evicts"]) == ("TopologyPlacementFailed", [])
    assert Counter(entry["state"] for entry in jobs.values()) == {"running": 302}
    assert len({rack_of(entry["pods"][0]["node"]) for entry in jobs.values()}) == 24
    assert 4 * len(items(HALL / "4-idle-nodes.yaml")) == 520


def test_with_the_policy_512_gpus_start_at_the_least_cost(plan):
    now = "2025-01-01T15:00:00Z"
    jobs, warnings = plan(HALL, "--now", now)
    frontier = jobs["frontier"]
    assert (split(frontier), warnings) == ([16] * 8, [])
    assert all(victim["restartsAtOnce"] for victim in frontier["victims"])

    prices, by_rack = {}, defaultdict(list)
    for pod in items(HALL / "running/pods.yaml"):
        age = datetime.fromisoformat(now) - datetime.fromisoformat(pod["status"]["startTime"])
        price = 4 * (age.total_seconds() % 1800 + 300) + DISTURBANCE
        prices[f"default/{pod['metadata']['labels']['job-name']}"] = price
        by_rack[rack_of(pod["spec"]["nodeName"])].append(price)
    # A slice leaves two of a rack's nodes alone, so its two dearest experiments can stay.
    least = sum(sorted(sum(sorted(rack)[:-2]) for rack in by_rack.values())[:8])
    assert sum(prices[victim] for victim in frontier["evicts"]) == least


def test_the_generated_lists_are_current(tmp_path):
    copy = shutil.copytree(EXAMPLES, tmp_path / "examples")
    subprocess.run([sys.executable, copy / "generate.py"], check=True)
    for path in EXAMPLES.rglob("*.yaml"):
        assert (copy / path.relative_to(EXAMPLES)).read_text() == path.read_text(), path
