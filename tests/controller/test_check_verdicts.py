"""What the controller makes of the verdicts of admission checks, across restarts."""

import json

import pytest
from rehearsal import Rehearsal, manifest, template

from closeknit.apis import keys, kinds
from closeknit.apis.autoscaling import CONSUMES, REQUEST
from closeknit.apis.codec import decode
from closeknit.controller.lifecycle.provisioning import reserved_at
from closeknit.jobs import suspend
from closeknit.sandbox import objects
from closeknit.sandbox.objects import RACK, kueue

ACTIVE = {"conditions": [{"type": "Active", "status": "True"}]}
VET = kueue("AdmissionCheck", "vet", spec={"controllerName": "example.com/vet"}, status=ACTIVE)
CHECKED = {"admissionChecksStrategy": {"admissionChecks": [{"name": "vet"}]}}


class Vetting(Rehearsal):
    def submit(self, name="train", pods=2, labels=(), **options):
        job = objects.job(name, pods, queue="q", **options)
        job["metadata"]["labels"] |= dict(labels)
        self.apply(suspend.queued(decode(kinds.JOB, job)))

    def record(self, name="train"):
        return self.controller.record(name)

    def say(self, state, name="train", rest=True, **fields):
        workload = self.get(kinds.WORKLOAD, self.record(name).desired_workload.metadata.name)
        (entry,) = workload["status"]["admissionChecks"]
        entry |= {"state": state, "lastTransitionTime": self.controller.at(0), **fields}
        (self.apply if rest else self.put)(workload)

    def state(self):
        (entry,) = self.record().status.admission_checks
        return entry.state, entry.retry_count, self.record().admission is not None


@pytest.fixture
def vetting():
    rehearsal = Vetting(VET, **CHECKED)
    rehearsal.submit()
    return rehearsal


def test_a_pass_places_the_job_with_its_updates_and_a_restart_changes_nothing(vetting):
    vetting.restart()
    assert (vetting.state(), vetting.record().suspended) == (("Pending", None, True), True)
    assert (vetting.gpus_charged(), vetting.plan().workloads[0].quota_reserved) == (8, True)
    update = {"name": "main", "nodeSelector": {RACK: "r02"}, "labels": {"paid": "yes"}}
    vetting.say("Ready", podSetUpdates=[update])
    vetting.say("Ready", podSetUpdates=[])
    vetting.restart()
    assert {node[:3] for node in vetting.record().admission.nodes} == {"r02"}
    job = vetting.read(kinds.JOB, "train")
    assert job.spec.template.metadata.labels["paid"] == "yes"
    assert vetting.controller.engine.gangs()[0].pod_sets[0].nodes.selector == {RACK: "r02"}
    assert suspend.as_submitted(job).spec.template.metadata.labels == {}


def test_a_retry_gives_the_quota_back_for_its_delay_and_is_counted(vetting):
    vetting.say("Retry", requeueAfterSeconds=100, message="no budget")
    assert vetting.state() == ("Pending", 1, False)
    assert "no budget" in vetting.record().condition("Evicted").message
    vetting.restart()
    vetting.rest(90)
    assert vetting.gpus_charged() == 0
    vetting.rest(11)
    assert vetting.state() == ("Pending", 1, True)


def test_a_rejection_deactivates_even_an_admitted_job_and_why_says_so(vetting):
    vetting.say("Ready")
    vetting.say("Rejected", message="not allowed")
    assert not vetting.record().workload.spec.active
    assert (vetting.state(), vetting.gpus_charged()) == (("Pending", None, False), 0)
    assert "not allowed" in vetting.plan().workloads[0].message


def test_an_update_that_contradicts_the_flavor_deactivates_the_job(vetting):
    elsewhere = dict.fromkeys(objects.POOL, "other")
    vetting.say("Ready", podSetUpdates=[{"name": "main", "nodeSelector": elsewhere}])
    assert (vetting.record().workload.spec.active, vetting.record().suspended) == (False, True)
    assert "example.com/pool" in vetting.record().condition("Evicted").message


def test_a_pass_for_a_reservation_that_was_just_lost_does_not_count(vetting):
    controller = vetting.controller
    controller.transitions.evict(vetting.record(), "InClusterQueue", "Displaced.", controller.now)
    vetting.say("Ready")
    assert (vetting.state(), vetting.record().is_admitted) == (("Pending", None, True), False)


def test_a_verdict_that_comes_after_the_jobs_end_is_left_as_it_is(vetting):
    controller = vetting.controller
    controller.transitions.finish(vetting.record(), "Failed", controller.now)
    vetting.say("Ready")
    assert vetting.state()[0] == "Ready"


def test_a_reservation_that_evicts_is_finished_by_the_next_process():
    high = kueue("WorkloadPriorityClass", "high", value=1)
    preempts = {"withinClusterQueue": "LowerPriority"}
    vetting = Vetting(VET, high, quota=8, preemption=preempts, **CHECKED)
    vetting.submit("low")
    before = {key: vetting.get(*key) for key in vetting.store if key[0] == kinds.WORKLOAD}
    vetting.submit(priority_class="high")
    workload = vetting.get(kinds.WORKLOAD, vetting.record().desired_workload.metadata.name)
    # Only the intent had been written when the process died.
    workload["status"] = {"closeknit": workload["status"]["closeknit"]}
    vetting.store |= before | {(kinds.WORKLOAD, workload["metadata"]["name"]): workload}
    vetting.restart()
    assert (vetting.record().is_reserved, vetting.record("low").admission) == (True, None)
    assert (vetting.state(), vetting.record().suspended) == (("Pending", None, True), True)


def test_a_job_that_passed_for_nodes_that_do_not_exist_gives_its_quota_back(vetting):
    vetting.say("Ready", podSetUpdates=[{"name": "main", "nodeSelector": {RACK: "r09"}}])
    vetting.rest(590)
    assert vetting.record().condition("Admitted").status == "False"
    assert vetting.state() == ("Ready", None, True)
    vetting.rest(20)
    assert vetting.state() == ("Pending", None, False)


def test_a_time_limit_runs_from_the_admission():
    vetting = Vetting(VET, **CHECKED)
    vetting.submit(labels={keys.MAX_EXEC_TIME: "60"})
    vetting.rest(100)
    vetting.say("Ready")
    vetting.restart()
    vetting.rest(30)
    assert vetting.record().is_admitted


def test_adding_a_check_leaves_admitted_jobs_alone_and_removing_it_lets_the_rest_go():
    vetting = Vetting(VET)
    vetting.submit("early")
    vetting.edit(kinds.CLUSTER_QUEUE, "q", **CHECKED)
    vetting.submit()
    vetting.restart()
    early = vetting.record("early")
    assert (early.is_admitted, early.status.admission_checks) == (True, ())
    assert vetting.record().is_reserved
    vetting.edit(kinds.CLUSTER_QUEUE, "q", admissionChecksStrategy={})
    assert (vetting.record().is_admitted, vetting.record().status.admission_checks) == (True, ())


def test_a_stateful_sets_pods_stay_gated_until_the_pass_also_after_it_is_scaled():
    vetting = Vetting(VET, **CHECKED)
    spec = {"replicas": 2, "podManagementPolicy": "Parallel", "template": template()}
    vetting.apply(manifest("apps/v1", "StatefulSet", "train", **spec))
    vetting.edit(kinds.STATEFUL_SET, "train", replicas=3)
    vetting.restart()
    vetting.rest(5)
    assert (vetting.running(), vetting.gpus_charged()) == ({}, 12)
    vetting.say("Ready")
    assert (len(vetting.running()), vetting.stopped) == (3, [])


class Provisioned(Vetting):
    def __init__(self, **config):
        ref = {"apiGroup": kinds.KUEUE_GROUP, "kind": "ProvisioningRequestConfig", "name": "ask"}
        spec = {"controllerName": f"{keys.KUEUE}provisioning-request", "parameters": ref}
        config = {"provisioningClassName": "atomic", **config}
        asks = kueue("ProvisioningRequestConfig", "ask", spec=config)
        super().__init__(asks, kueue("AdmissionCheck", "vet", spec=spec), nodes=0, **CHECKED)
        self.known = self.controller.checks.verdicts.provisioning
        self.submit(required=RACK)

    def answer(self, *conditions, details=()):
        """Play the reconciler and the autoscaler. Returns the request's name."""
        record = self.record()
        for each in self.known.surplus(record):
            self.known.delete("default", each.metadata.name)
        for each in self.known.missing(record):
            self.name = each.name
        owner = {"kind": "Workload", "name": record.desired_workload.metadata.name}
        meta = {"name": self.name, "ownerReferences": [owner]}
        meta |= {"resourceVersion": str(next(self._serial))}
        meta["annotations"] = {keys.RESERVED_AT: reserved_at(record)}
        status = {"conditions": [{"type": each, "status": "True"} for each in conditions]}
        status["provisioningClassDetails"] = dict(details)
        spec = {"provisioningClassName": "atomic", "podSets": []}
        request = json.dumps({"metadata": meta, "spec": spec, "status": status})
        self.known.put(decode(REQUEST, request.encode()))
        self.rest()
        return self.name


def test_failed_requests_are_retried_after_doubling_pauses_and_then_rejected():
    pool = Provisioned(retryStrategy={"backoffLimitCount": 2, "backoffBaseSeconds": 100})
    for attempt, (failure, pause) in enumerate((("Failed", 100), ("BookingExpired", 200)), 1):
        assert pool.answer(failure).endswith(f"-vet-{attempt}")
        assert len(pool.known.surplus(pool.record())) == 1
        pool.rest(pause - 2)
        assert pool.state() == ("Pending", attempt, False)
        pool.rest(3)
    pool.answer("Failed")
    assert not pool.record().workload.spec.active


def test_the_gang_is_placed_on_the_nodes_that_came_and_keeps_them_until_they_are_revoked():
    selector = [{"key": RACK, "valueFromProvisioningClassDetail": "Where"}]
    pool = Provisioned(podSetUpdates={"nodeSelector": selector})
    name = pool.answer("Provisioned", details={"Where": "r02"})
    assert "autoscaler's nodes" in pool.why("train").message
    pool.apply(*objects.racks([1, 2], 2))
    assert pool.record().admission.nodes == ["r02-n01", "r02-n02"]
    assert pool.read(kinds.JOB, "train").spec.template.metadata.annotations[CONSUMES] == name
    pool.answer("Provisioned", "BookingExpired")
    assert (pool.record().is_admitted, pool.known.surplus(pool.record())) == (True, [])
    pool.answer("Provisioned", "CapacityRevoked")
    assert not pool.record().workload.spec.active


def test_nodes_that_come_in_the_wrong_shape_count_as_a_failed_request():
    pool = Provisioned()
    pool.answer("Provisioned")
    pool.apply(*objects.racks([1, 2], 1))
    pool.rest(601)
    assert pool.state() == ("Pending", 1, False)
    assert "in one rack" in pool.record().condition("Evicted").message


def test_a_reservation_that_kueue_made_is_kept_with_its_request():
    pool = Provisioned()
    name = pool.answer()
    workload = pool.get(kinds.WORKLOAD, pool.record().desired_workload.metadata.name)
    del workload["status"]["closeknit"]
    pool.store[kinds.WORKLOAD, workload["metadata"]["name"]] = workload
    pool.restart()
    owner = {"kind": "Workload", "name": workload["metadata"]["name"]}
    meta = {"name": name, "ownerReferences": [owner]}
    request = {"metadata": meta, "spec": {"provisioningClassName": "atomic", "podSets": []}}
    known = pool.controller.checks.verdicts.provisioning
    known.put(decode(REQUEST, request))
    assert (known.missing(pool.record()), known.surplus(pool.record())) == ([], [])
    assert (pool.state(), pool.record().condition("Evicted")) == (("Pending", None, True), None)


def test_the_request_of_an_earlier_reservation_passes_no_later_one():
    pool = Provisioned()
    pool.answer("Provisioned")
    pool.rest(5)
    pool.controller.transitions.evict(pool.record(), "InClusterQueue", "", pool.controller.now)
    pool.rest()
    assert pool.state() == ("Pending", None, True)
    assert len(pool.known.surplus(pool.record())) == 1
