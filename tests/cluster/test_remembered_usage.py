"""The usage history on a real API server whose ClusterQueue schema prunes unknown fields."""

import copy
import json

import pytest
from stagehand import condition, job
from test_guards import researcher

from closeknit.convert.objects.usage_history import CONDITION
from closeknit.sandbox import objects
from closeknit.sandbox.objects import GPU

_CRD = "CustomResourceDefinition", "clusterqueues.kueue.x-k8s.io"
ANN = "system:serviceaccount:default:ann"


@pytest.fixture
def pruning(stage, sandbox):
    """Let a ClusterQueue's status keep only the fields that it has under Kueue."""
    (version,) = sandbox.get(*_CRD)["spec"]["versions"]
    anything = {"x-kubernetes-preserve-unknown-fields": True}
    texts = {name: {"type": "string"} for name in ("type", "status", "reason")}
    texts["message"] = {"type": "string", "maxLength": 32768}
    texts["lastTransitionTime"] = {"type": "string", "format": "date-time"}
    fields = texts | {"observedGeneration": {"type": "integer"}}
    item = {"type": "object", "required": list(texts), "properties": fields}
    counts = (f"{state}Workloads" for state in ("pending", "reserving", "admitted"))
    known = dict.fromkeys(("flavorsReservation", "flavorsUsage", "fairSharing", *counts), anything)
    known["conditions"] = {"type": "array", "items": item}
    strict = copy.deepcopy(version)
    status = {"type": "object", "properties": known}
    strict["schema"]["openAPIV3Schema"]["properties"]["status"] = status
    sandbox.patch(*_CRD, {"spec": {"versions": [strict]}})
    yield
    sandbox.patch(*_CRD, {"spec": {"versions": [version]}})


def test_queues_and_users_that_have_used_more_still_yield_after_a_restart(pruning, stage, sandbox):
    sharing = {"enabled": True, "usageHalfLifeTime": "1h"}
    users = {"takeTurns": True, "limits": [{"user": ANN, "maxGPUs": 4}]}
    stage.build(
        objects.policy(fairSharing=sharing, users=users),
        *(objects.queue(name, 0, cohortName="hall") for name in ("heavy", "light")),
        nodes=1,
        cohortName="hall",
    )
    ann, bob = researcher(sandbox, "ann"), researcher(sandbox, "bob")
    ann.create(job("first", queue="heavy"))
    sandbox.wait_running("first", 1)
    ann.create(job("anns", queue="heavy"))
    stage.waits("anns", "UserLimitReached", saying=ANN)
    assert "spec.users.limits" in sandbox.closeknit("why", "anns")

    # The end of a short job brings the averages up to date at once.
    stage.submit("owner", priority_class="high")
    stage.waits("owner")
    sandbox.kubelet.finish_job("first")
    sandbox.wait_running("owner", 1)
    kept = sandbox.wait_until(lambda: condition(sandbox.get("ClusterQueue", "heavy"), CONDITION))
    history = json.loads(kept["message"])
    assert history["users"]["averageGPUs"][ANN] > 0 and history["borrowed"]["averageGPUs"][GPU] > 0

    bob.create(job("bobs", queue="heavy"))
    stage.waits("bobs")
    bob.create(job("newest", queue="light"))
    stage.waits("newest")
    stage.serve.kill()
    sandbox.delete("Job", "owner")
    stage.serve.restart()
    for name in ("newest", "bobs", "anns"):
        sandbox.wait_running(name, 1)
        sandbox.kubelet.finish_job(name)
    assert stage.evictions() == []
