import pytest
from scenery import PREEMPTS, edit, hall, running, workload

from closeknit.sandbox.objects import FLAVOR, GPU, RACK, job, kueue

CHECKED = {"admissionChecksStrategy": {"admissionChecks": [{"name": "vet"}]}}
PROVISIONING = "kueue.x-k8s.io/provisioning-request"
REF = {"apiGroup": "kueue.x-k8s.io", "kind": "ProvisioningRequestConfig", "name": "ask"}


def check(controller="example.com/vet", **spec):
    return kueue("AdmissionCheck", "vet", spec={"controllerName": controller, **spec})


def reserved(**entry):
    assignments = [{"name": "main", "flavors": {GPU: FLAVOR}, "count": 2}]
    admission = {"clusterQueue": "q", "podSetAssignments": assignments}
    status = {"admission": admission, "admissionChecks": [{"name": "vet", **entry}]}
    return workload("train", 2, status=status)


def test_a_new_job_gets_its_quota_with_the_evictions_that_this_needs(plan, run, saved):
    cluster = hall(quota=8, **CHECKED, **PREEMPTS), check(), running("low", ["r01-n01"])
    urgent = job("train", 2, queue="q", priority_class="high")
    urgent = edit(urgent, metadata__annotations={"provreq.kueue.x-k8s.io/Seconds": "60"})
    found = plan(*cluster, urgent)
    entry = found["train"]
    assert (entry["state"], entry["reason"]) == ("pending", "UnsatisfiedAdmissionChecks")
    assert (entry["quotaReserved"], entry["pods"], entry["evicts"]) == (True, [], ["default/low"])
    assert "provreq" not in found["warnings"]
    assert "Evicted\n" in run("plan", saved(*cluster, urgent))[1]


def test_a_dump_shows_what_a_check_says_and_where_a_pass_leads(plan, ask, run, saved, tmp_path):
    cluster = hall(**CHECKED), check()
    waiting = saved(*cluster, reserved(state="Pending", message="in review"))
    answer = ask("why", "train", waiting)
    assert ("in review" in answer["message"], answer["blockers"][0]["kind"]) == (True, "check")
    update = {"name": "main", "nodeSelector": {RACK: "r02"}}
    passed = saved(*cluster, reserved(state="Ready", podSetUpdates=[update]))
    snapshot = tmp_path / "snapshot.json"
    snapshot.write_text(run("snapshot", passed)[1])
    (entry,) = ask("plan", snapshot)["workloads"]
    assert (entry["state"], entry["placement"][0]["domain"]) == ("admitted", "b1/r02")


@pytest.mark.parametrize(
    ("objects", "words"),
    [
        ([], "AdmissionCheck vet, which ClusterQueue q names, does not exist"),
        ([edit(check(), metadata__generation=1)], "not marked Active by its controller"),
        ([check("kueue.x-k8s.io/multikueue")], "MultiKueue's, which closeknit does not run"),
        ([check(PROVISIONING)], "names no ProvisioningRequestConfig"),
        ([check(PROVISIONING, parameters=REF)], "lacks its ProvisioningRequestConfig, ask"),
    ],
)
def test_a_queue_whose_check_cannot_answer_admits_nothing(plan, run, saved, objects, words):
    cluster = hall(**CHECKED), objects, running("old", ["r01-n01"]), job("train", queue="q")
    found = plan(*cluster)
    assert (found["old"]["state"], found["train"]["quotaReserved"]) == ("running", False)
    assert words in found["train"]["message"]
    status, out, _ = run("check", saved(*cluster), "-o", "json")
    assert (status, words in out) == (1, True)
