import json

import pytest
from scenery import NOW, PREEMPTS, edit, hall, running, workload

from closeknit.sandbox.objects import FLAVOR, GPU, RACK, job, kueue, queue

PLACEMENT = "closeknit.dev/placement"


def burst(value="quota-only", **spec):
    flavor = kueue("ResourceFlavor", "burst", spec={"nodeLabels": {"pool": "burst"}, **spec})
    return edit(flavor, metadata__annotations={PLACEMENT: value} if value else {})


def on(name, *flavors, gpus=8, **spec):
    quotas = [{"name": f, "resources": [{"name": GPU, "nominalQuota": gpus}]} for f in flavors]
    return queue(name, 0, resourceGroups=[{"coveredResources": [GPU], "flavors": quotas}], **spec)


def test_a_job_is_admitted_on_quota_alone_and_the_next_waits_for_quota(plan):
    found = plan(burst(), on("b", "burst"), job("one", 2, queue="b"), job("two", queue="b"))
    one = found["one"]
    assert (one["state"], one["pods"], one["quotaOnlyPods"]) == ("admitted", [], 2)
    assert "left to kube-scheduler" in one["message"]
    assert found["two"]["reason"] == "WaitingForQuota"


def test_only_the_pod_sets_on_that_flavor_go_without_nodes(plan):
    workers = job("w", required=RACK)["spec"]["template"]
    sets = [*workload("mixed")["spec"]["podSets"], {"name": "w", "count": 2, "template": workers}]
    mixed = workload("mixed", spec={"queueName": "b", "podSets": sets})
    entry = plan(hall(), burst(), on("b", "burst", FLAVOR), mixed)["mixed"]
    assert (entry["quotaOnlyPods"], [pod["podSet"] for pod in entry["pods"]]) == (1, ["w", "w"])


def test_its_quota_can_be_preempted_and_its_pods_take_room_where_they_run(plan):
    anywhere = burst(nodeLabels={})
    low, urgent = (
        running("low", ["r01-n01"], "b"),
        job("urgent", 2, queue="b", priority_class="high"),
    )
    cluster = (hall(1), anywhere, on("b", "burst", **PREEMPTS), low)
    found = plan(*cluster, job("placed", 2, queue="q"))
    assert (found["low"]["state"], found["low"]["pods"]) == ("running", [])
    assert found["placed"]["state"] == "pending"
    assert plan(*cluster, urgent)["urgent"]["evicts"] == ["default/low"]


@pytest.mark.parametrize("used", [False, True])
def test_why_and_check_suggest_the_annotation_for_a_flavor_with_no_nodes(ask, run, saved, used):
    others = running("other", ["r01-n01"], "b") if used else []
    path = saved(hall(), burst(None), on("b", "burst"), others, job("one", 2, queue="b"))
    assert f"{PLACEMENT}: quota-only" in ask("why", "one", path, "--now", NOW)["message"]
    problems = json.loads(run("check", path, "-o", "json")[1])["problems"]
    assert any(f"{PLACEMENT}: quota-only" in each["fix"] for each in problems)
    path = saved(hall(), burst(), on("b", "burst"), job("one", 2, queue="b"))
    assert "burst" not in run("check", path)[1]


@pytest.mark.parametrize(
    ("flavor", "words"),
    [(burst("quota_only"), "is not quota-only"), (burst(topologyName="hall"), "topologyName")],
)
def test_a_wrong_annotation_is_refused(run, saved, flavor, words):
    status, _, err = run("plan", saved(hall(), flavor))
    assert status == 2
    assert all(each in err for each in ("ResourceFlavor burst", PLACEMENT, words))
