"""Each of the fault test's checks fails on a history that breaks its rule, and on no other."""

import copy
import itertools

import pytest
from chaos.checker import HOSTNAME, Checker, differences
from stagehand import GATE, INDEX, job

from closeknit.sandbox import objects


def conditions(**given):
    """Each is True, with that reason and perhaps a message."""
    parts = ((type_, *text.partition(": ")[::2]) for type_, text in given.items())
    return [{"type": t, "status": "True", "reason": r, "message": m} for t, r, m in parts]


class Story:
    """Three nodes, quota for two, and a gang of two that runs on n1 and n2."""

    def __init__(self):
        self.checker = Checker()
        self._revisions = itertools.count(1)
        for name in ("n1", "n2", "n3"):
            self.node(name)
        self.queue(admitted=1, used=8)
        self.job("train", 2)
        self.workload("train", "n1", "n2")
        self.job("train", 2, suspend=False)
        for index in (0, 1):
            self.pod("train", index)
        for index in (0, 1):
            self.pod("train", index, f"n{index + 1}")

    def put(self, obj, change="MODIFIED"):
        obj["metadata"]["resourceVersion"] = str(next(self._revisions))
        self.checker.see(obj["kind"], change, {"spec": {}, "status": {}} | obj)

    def delete(self, kind, name):
        self.put(copy.deepcopy(self.checker.now[kind][name]), "DELETED")

    def node(self, name):
        self.put(objects.node(name, {objects.RACK: "r1"}))

    def queue(self, admitted, used, quota=8):
        usage = [{"resources": [{"total": str(used)}]}]
        status = {"admittedWorkloads": admitted, "flavorsUsage": usage}
        status["conditions"] = conditions(Active="Ready")
        self.put(objects.queue("team", quota)[0] | {"status": status})

    def job(self, name, pods=1, suspend=True, status=None, **options):
        self.put(job(name, pods, spec={"suspend": suspend}, **options) | {"status": status or {}})

    def workload(self, name, *nodes, **said):
        status = {"conditions": conditions(QuotaReserved="", PodsReady="", **said)}
        if nodes:
            level = {"individual": {"roots": nodes}}
            part = {"valuesPerLevel": [level], "domainCount": len(nodes)}
            placed = {"topologyAssignment": {"slices": [part | {"podCounts": {"universal": 1}}]}}
            status["admission"] = {"clusterQueue": "team", "podSetAssignments": [placed]}
        meta = {"name": f"job-{name}", "ownerReferences": [{"name": name}]}
        self.put({"kind": "Workload", "metadata": meta, "status": status})

    def pod(self, name, index, node=None):
        spec = job(name)["spec"]["template"]["spec"]
        spec |= {"nodeSelector": {HOSTNAME: node}} if node else {"schedulingGates": [GATE]}
        meta = {"name": f"{name}-{index}", "ownerReferences": [{"name": name}]}
        meta["labels"] = {INDEX: str(index)}
        status = {"phase": "Running" if node else "Pending"}
        self.put({"kind": "Pod", "metadata": meta, "spec": spec, "status": status})

    def preempt(self, priority_class):
        self.job("other", priority_class=priority_class)
        why = {"Evicted": "Preempted: for default/other", "Preempted": "InClusterQueue"}
        self.workload("train", **why)


def node_promised_twice(story):
    story.queue(1, 8, quota=12)
    story.job("other")
    story.workload("other", "n1")


def released_onto_a_victim(story):
    story.preempt("high")
    story.workload("other", "n1")
    story.pod("other", 0, "n1")


def admitted_beyond_quota(story):
    story.job("other")
    story.workload("other", "n3")


def resumed_unadmitted(story):
    story.job("other", suspend=False)


def released_elsewhere(story):
    story.pod("train", 2, "n3")


def released_early(story):
    story.node("n4")
    story.queue(1, 8, quota=16)
    story.job("other", 2)
    story.workload("other", "n3", "n4")
    story.job("other", 2, suspend=False)
    story.pod("other", 0, "n3")


def evicted_for_an_old_fault(story):
    story.delete("Node", "n1")
    story.node("n1")
    story.checker.rest()
    story.workload("train", Evicted="NodeFailures")


@pytest.mark.parametrize(
    ("check", "wrong"),
    [
        ("node overbooked", node_promised_twice),
        ("node overbooked", released_onto_a_victim),
        ("quota exceeded", admitted_beyond_quota),
        ("quota exceeded", resumed_unadmitted),
        ("quota exceeded", released_elsewhere),
        ("partly released", released_early),
        ("evicted without cause", evicted_for_an_old_fault),
        ("evicted without cause", lambda story: story.preempt("low")),
        ("evicted without cause", lambda story: story.workload("train", "n1", "n3")),
        ("evicted without cause", lambda story: story.job("train", 2, suspend=True)),
        ("evicted without cause", lambda story: story.delete("Pod", "train-0")),
        ("job lost", lambda story: story.job("x", status={"conditions": conditions(Failed="")})),
    ],
)
def test_a_wrong_write_is_caught_as_it_is_made(check, wrong):
    story = Story()
    wrong(story)
    assert [each.partition(":")[0] for each in story.checker.violations] == [check]


def left_waiting(story):
    story.queue(1, 8, quota=12)
    story.job("other")
    story.workload("other")


@pytest.mark.parametrize(
    ("check", "wrong"),
    [
        ("partly released", lambda story: story.pod("train", 1)),
        ("job lost", lambda story: story.job("other")),
        ("job lost", left_waiting),
        ("state drifted", lambda story: story.queue(admitted=1, used=12)),
    ],
)
def test_a_wrong_state_does_not_count_as_settled(check, wrong):
    story = Story()
    assert not list(story.checker.unsettled())
    wrong(story)
    assert [each.partition(":")[0] for each in story.checker.unsettled()] == [check]


def test_a_rebuild_that_acts_differently_is_caught():
    story = Story()
    live = story.checker.published()
    assert not differences(live, story.checker.published())
    story.preempt("high")
    assert not story.checker.violations
    (found,) = differences(live, story.checker.published())
    assert found.startswith("state drifted: Workload job-train")
