"""Admission checks on a real control plane, with the test in the place of their controllers."""

from autoscalers import affirm
from barrier import catch_up
from stagehand import condition, racks_of

from closeknit.sandbox.objects import RACK, kueue

CHECKS = ("budget", "review")


def say(stage, job, check, state, **fields):
    """As controllers built on Kueue's library write: an apply of their own entry alone."""
    name = stage.workload(job)["metadata"]["name"]
    entry = {"name": check, "state": state, "message": state, **fields}
    entry["lastTransitionTime"] = "2026-01-01T00:00:00Z"
    path = stage.sandbox.resource("Workload").path("default", name, "status")
    stage.sandbox.connection.request(
        "PATCH",
        f"{path}?fieldManager={check}&force=true",
        kueue("Workload", name, status={"admissionChecks": [entry]}),
        content_type="application/apply-patch+yaml",
    )


def states(stage, job):
    entries = stage.workload(job)["status"].get("admissionChecks", [])
    return {each["name"]: each["state"] for each in entries}


def test_a_job_waits_for_every_check_and_obeys_each_verdict(stage, sandbox):
    checks = [kueue("AdmissionCheck", each, spec={"controllerName": each}) for each in CHECKS]
    stage.build(checks, racks=2, nodes=3)
    stage.run("early", node_selector={RACK: "r01"})
    strategy = {"admissionChecks": [{"name": each} for each in CHECKS]}
    sandbox.patch("ClusterQueue", "team", {"spec": {"admissionChecksStrategy": strategy}})
    catch_up(sandbox)
    stage.submit("train", 2, required=RACK)
    stage.waits("train", saying="not marked Active")
    for each in CHECKS:
        affirm(sandbox, "AdmissionCheck", each, "Active")

    stage.until("train", "Admitted", "False", "UnsatisfiedAdmissionChecks")
    say(stage, "train", "review", "Retry", requeueAfterSeconds=0)
    stage.until("train", "Evicted", "False", saying="review asks for a retry")
    update = {"name": "main", "nodeSelector": {RACK: "r02"}, "annotations": {"paid": "yes"}}
    say(stage, "train", "budget", "Ready", podSetUpdates=[update])
    stage.serve.kill()
    stage.start()
    catch_up(sandbox)
    assert states(stage, "train") == {"budget": "Ready", "review": "Pending"}
    assert sandbox.get("Job", "train")["spec"]["suspend"]

    def counted():
        status = sandbox.get("ClusterQueue", "team")["status"]
        used = (status[each][0]["resources"][0] for each in ("flavorsReservation", "flavorsUsage"))
        counts = status["reservingWorkloads"], status["admittedWorkloads"]
        return (*counts, *(int(each["total"]) for each in used)) == (2, 1, 12, 4)

    sandbox.wait_until(counted, "the queue's reservation and usage")
    say(stage, "train", "review", "Ready")
    pods = sandbox.wait_running("train", 2)
    assert (racks_of(pods), pods[0]["metadata"]["annotations"]["paid"]) == ({"r02"}, "yes")
    assert states(stage, "train") == dict.fromkeys(CHECKS, "Ready")

    say(stage, "train", "budget", "Rejected")
    workload = stage.until("train", "Evicted", reason="Deactivated", saying="budget rejected it")
    assert (workload["spec"]["active"], condition(workload, "QuotaReserved")["status"]) == (
        False,
        "False",
    )
    sandbox.wait_until(lambda: not sandbox.pods("train"), "its pods to go")
    assert ("early" in stage.evictions(), states(stage, "early")) == (False, {})
