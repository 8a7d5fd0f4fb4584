"""Each of five racks holds one job, and every job that a rule selects makes way for a big one."""

import pytest
from scenery import edit, hall, running

from closeknit.sandbox.objects import RACK, job, kueue, queue

SIZE = "example.com/size"
HOLDERS = {
    "own": ("q", {SIZE: "1", "cheap": "yes"}),
    "twin": ("alias", {SIZE: "4"}),
    "sibling": ("sibling", {SIZE: "8"}),
    "cousin": ("cousin", {SIZE: "many"}),
    "stranger": ("stranger", {}),
}
EVERYONE = " ".join(HOLDERS)


def cluster(selector, **rule):
    lower = {"scope": "AnyClusterQueue", "priority": {"mode": "Base", "comparison": "LessThan"}}
    trigger = {"trigger": "QuotaFeasibleAndInsufficientTopology"}
    rule = {
        "name": "r",
        "activationPolicy": trigger,
        "candidateSelectors": [lower | selector],
    } | rule
    config = kueue("PreemptionConfig", "shape", spec={"rules": [rule]})
    objects = [
        *hall(5, cohortName="left"),
        config | {"apiVersion": "kueue.x-k8s.io/v1alpha1"},
        kueue("WorkloadPriorityClass", "low", value=-5),
        kueue("LocalQueue", "alias", spec={"clusterQueue": "q"}),
        *(kueue("Cohort", name, spec={"parentName": "root"}) for name in ("left", "right")),
        *queue("sibling", 100, cohortName="left"),
        *queue("cousin", 100, cohortName="right"),
        *queue("stranger", 100),
    ]
    queues = {each["metadata"]["name"]: each for each in objects if each["kind"] == "ClusterQueue"}
    queues["q"]["metadata"]["annotations"] = {"kueue.x-k8s.io/preemption-config-name": "shape"}
    queues["cousin"]["metadata"]["labels"] = {"tier": "spot"}
    for rack, (name, (local, labels)) in enumerate(HOLDERS.items(), 1):
        low = "low" if name == "twin" else None
        holder, *pods = running(name, [f"r0{rack}-n01"], local, priority_class=low)
        objects += [edit(holder, metadata__labels=labels), *pods]
    big = {"queue": "q", "required": RACK, "priority_class": "high"}
    # The first in line is like the others, but for its labels.
    sized = (edit(job(f"big{n}", 2, **big), metadata__labels={SIZE: "4"}) for n in range(5))
    return [*objects, job("a-plain", 2, **big), *sized]


def victims(found):
    entries = (entry for name, entry in found.items() if name != "warnings")
    return {ref.removeprefix("default/") for entry in entries for ref in entry["evicts"]}


@pytest.mark.parametrize(
    ("selector", "evicted"),
    [
        ({}, EVERYONE),
        ({"scope": "WithinLocalQueue"}, "own"),
        ({"scope": "WithinClusterQueue"}, "own twin"),
        ({"scope": "WithinParentCohort"}, "own twin sibling"),
        ({"scope": "WithinCohortTree"}, "own twin sibling cousin"),
        ({"clusterQueueSelector": {"matchLabels": {"tier": "spot"}}}, "cousin"),
        ({"labelSelector": {"matchLabels": {"cheap": "yes"}}}, "own"),
        ({"priority": {"comparison": "LessThan", "matchNames": ["low"]}}, "twin"),
        ({"scope": "WithinClusterQueue", "priority": {"notMatchNames": ["low"]}}, "own"),
        ({"numericLabels": [{"key": SIZE}]}, "own twin sibling"),
        ({"numericLabels": [{"key": SIZE, "comparison": "LessThan"}]}, "own"),
        ({"numericLabels": [{"key": SIZE, "comparison": "GreaterThanOrEqual"}]}, "twin sibling"),
        ({"numericLabels": [{"key": SIZE, "minValue": 2, "maxValue": 4}]}, "twin"),
        ({"numericLabels": [{"key": SIZE, "fallbackValue": 0, "maxValue": 0}]}, "cousin stranger"),
    ],
)
def test_only_the_jobs_that_a_rule_selects_are_evicted(plan, selector, evicted):
    assert victims(plan(cluster(selector))) == set(evicted.split())


def test_only_the_jobs_that_a_rule_names_may_evict(plan):
    sized = {"matchExpressions": [{"key": SIZE, "operator": "Exists"}]}
    found = plan(cluster({}, preemptorSelector=sized))
    assert (found["a-plain"]["state"], victims(found)) == ("pending", set(HOLDERS))
    assert not victims(plan(cluster({}, preemptorPriorityClassSelector={"matchNames": ["low"]})))


@pytest.mark.parametrize(
    ("selector", "rule", "warning"),
    [
        ({"newRestriction": 1}, {}, "newRestriction"),
        ({"scope": "Nearby"}, {}, "scope Nearby"),
        ({"priority": {"comparison": "GreaterThan"}}, {}, "comparison GreaterThan"),
        ({}, {"activationPolicy": {"trigger": "InsufficientQuota"}}, "InsufficientQuota"),
    ],
)
def test_a_rule_that_is_not_honoured_evicts_nothing_and_says_so(plan, selector, rule, warning):
    found = plan(cluster(selector, **rule))
    assert not victims(found) and warning in found["warnings"]
