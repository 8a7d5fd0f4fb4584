import json
from datetime import datetime

import pytest
from scenery import NOW, hall

from closeknit.convert.objects.usage_history import CONDITION
from closeknit.sandbox.objects import GPU, job, kueue, policy

BY_USAGE = {"admissionMode": "UsageBasedAdmissionFairSharing"}
HOURLY = policy(admissionFairSharing={"usageHalfLifeTime": "1h"})


def local(name, gpus, at=NOW, **spec):
    stored = {"consumedResources": {GPU: gpus}, "lastUpdate": at}
    status = {"fairSharing": {"weightedShare": 0, "admissionFairSharingStatus": stored}}
    return kueue("LocalQueue", name, spec={"clusterQueue": "q", **spec}, status=status)


@pytest.mark.parametrize(
    ("heavy", "starts"),
    [
        ({}, "b"),
        ({"fairSharing": {"weight": "2"}}, "a"),
        ({"at": "2026-03-01T11:00:00Z"}, "a"),
    ],
)
def test_plan_and_a_snapshot_go_by_the_usage_in_the_status(
    run, ask, saved, tmp_path, heavy, starts
):
    queues = [local("a", "3", **heavy), local("b", "2500m")]
    jobs = [job(name, queue=name) for name in "ab"]
    source, copy = saved(hall(1, 1, admissionScope=BY_USAGE), HOURLY, queues, jobs), tmp_path / "s"
    planned = ask("plan", source, "--now", NOW)
    assert [each["name"] for each in planned["workloads"] if each["pods"]] == [starts]
    assert planned["warnings"] == []
    assert run("snapshot", source, "--now", NOW, "-o", copy)[0] == 0
    assert ask("plan", copy) == planned


def test_settings_that_have_no_effect_are_named(plan):
    assert "admissionScope of q" in plan(hall(admissionScope=BY_USAGE))["warnings"]
    weighted = local("a", 0, fairSharing={"weight": 2})
    assert "weight of LocalQueue default/a" in plan(hall(), HOURLY, weighted)["warnings"]


BACKWARDS = ["LessThanInitialShare", "LessThanOrEqualToFinalShare"]


@pytest.mark.parametrize(
    ("bad", "field"),
    [
        (policy(fairSharing={"preemptionStrategies": BACKWARDS}), "preemptionStrategies"),
        (policy(fairSharing={"preemptionStrategies": []}), "preemptionStrategies"),
        (policy(admissionFairSharing={}), "usageHalfLifeTime"),
        (
            policy(admissionFairSharing={"usageHalfLifeTime": "1h", "resourceWeights": {GPU: -1}}),
            "resourceWeights",
        ),
        (local("a", "lots"), "consumedResources"),
        (local("a", 1, fairSharing={"weight": -1}), "fairSharing.weight"),
    ],
)
def test_a_bad_setting_is_refused_by_its_field(run, saved, bad, field):
    status, _, err = run("plan", saved(hall(), bad))
    assert status == 2 and field in err


def submitted(name, user, **options):
    made = job(name, **options)
    made["metadata"]["annotations"] = {"closeknit.dev/submitted-by": user}
    return made


@pytest.mark.parametrize(("takes_turns", "starts"), [(True, "light"), (False, "heavy")])
def test_plan_and_a_snapshot_go_by_the_history_of_users(
    run, ask, saved, tmp_path, takes_turns, starts
):
    objects = hall(1, 1)
    users = {"at": datetime.fromisoformat(NOW).timestamp(), "averageGPUs": {"ann": 3, "bob": 2}}
    kept = {"type": CONDITION, "status": "True", "message": json.dumps({"users": users})}
    next(each for each in objects if each["kind"] == "ClusterQueue")["status"] = {
        "conditions": [kept]
    }
    jobs = [submitted("heavy", "ann", queue="q"), submitted("light", "bob", queue="q")]
    source, copy = saved(objects, policy(users={"takeTurns": takes_turns}), jobs), tmp_path / "s"
    planned = ask("plan", source, "--now", NOW)
    assert [each["name"] for each in planned["workloads"] if each["pods"]] == [starts]
    assert planned["warnings"] == []
    assert run("snapshot", source, "--now", NOW, "-o", copy)[0] == 0
    assert ask("plan", copy) == planned


def test_why_explains_a_users_limit(ask, saved):
    jobs = [submitted(name, "ann", queue="q") for name in ("first", "second")]
    source = saved(hall(), policy(users={"limits": [{"maxGPUs": 6}]}), jobs)
    answer = ask("why", "second", source, "--now", NOW)
    assert answer["reason"] == "UserLimitReached"
    assert "allows ann 6 GPUs in ClusterQueue q" in answer["message"]
    assert [blocker["name"] for blocker in answer["blockers"]] == ["default/first"]
