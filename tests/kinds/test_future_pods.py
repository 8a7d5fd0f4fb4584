"""`plan` foresees what a job's pods will be, and names the settings that will not reach them."""

import json

import pytest
from hall import CLUSTER, EXAMPLES, REQUIRED, example

from closeknit.sandbox import objects
from closeknit.sandbox.objects import GPU

NOTE = "scheduler.alpha.kubernetes.io/"
KINDS = sorted(path.stem for path in EXAMPLES.glob("*.yaml") if path != CLUSTER)
ASKED = {"annotations": {REQUIRED: "example.com/elsewhere"}}


def made(kind, name, api_version="v1", **fields):
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": name}, **fields}


def namespace(key, value):
    return made("Namespace", "", metadata={"name": "default", "annotations": {NOTE + key: value}})


def priority_class(name, value):
    return made("PriorityClass", name, "scheduling.k8s.io/v1", value=value)


@pytest.fixture
def plan(ask, saved):
    def planned(*more):
        found = ask("plan", CLUSTER, saved(*more))
        return found["workloads"], "\n".join(found["warnings"])

    return planned


@pytest.mark.parametrize("kind", KINDS)
def test_no_kind_is_admitted_if_a_limit_range_forbids_its_pods(plan, kind):
    bounds = made("LimitRange", "few", spec={"limits": [{"type": "Pod", "max": {GPU: "0"}}]})
    entries, _ = plan(example(kind), bounds)
    assert entries
    for entry in entries:
        assert entry["state"] == "pending" and "in LimitRange few" in entry["message"]


@pytest.mark.parametrize("kind", ["pytorchjob", "mpijob"])
def test_a_kubeflow_jobs_own_priority_class_counts_before_its_templates(plan, kind):
    (job,) = example(kind)
    for role in next(v for k, v in job["spec"].items() if k.endswith("ReplicaSpecs")).values():
        role["template"]["spec"]["priorityClassName"] = "pods"
    job["spec"].setdefault("runPolicy", {})["schedulingPolicy"] = {"priorityClass": "whole"}
    classes = [priority_class("pods", 1), priority_class("whole", 2)]
    assert plan(job, classes)[0][0]["priority"] == 2
    job["metadata"]["labels"]["kueue.x-k8s.io/priority-class"] = "kueue"
    classes.append(objects.kueue("WorkloadPriorityClass", "kueue", value=3))
    assert plan(job, classes)[0][0]["priority"] == 3


@pytest.mark.parametrize(
    ("taint", "on_flavor", "notes", "state"),
    [
        ((GPU, "NoSchedule"), False, [], "admitted"),
        ((GPU, "NoExecute"), False, [], "pending"),
        ((GPU, "NoSchedule"), True, [], "pending"),
        (("amd.com/gpu", "NoSchedule"), False, [], "pending"),
        (("team", "NoSchedule"), False, [("defaultTolerations", '[{"key": "team"}]')], "admitted"),
        ((GPU, "NoSchedule"), False, [("tolerationsWhitelist", '[{"key": "team"}]')], "pending"),
        ((GPU, "NoSchedule"), False, [("node-selector", "pool=other")], "pending"),
    ],
)
def test_what_admission_plugins_add_is_foreseen_in_a_snapshot_too(
    ask, run, saved, tmp_path, taint, on_flavor, notes, state
):
    (node,), fabric = objects.racks([1], 1), objects.fabric()
    taints = [{"key": taint[0], "effect": taint[1]}]
    node["spec"] = {"taints": taints}
    for flavor in (each for each in fabric if on_flavor and each["kind"] == "ResourceFlavor"):
        flavor["spec"]["nodeTaints"] = taints
    namespaces = [namespace(*each) for each in notes]
    files = saved(node, fabric, objects.queue("q", 4), namespaces, objects.job("it", queue="q"))
    (tmp_path / "snapshot.json").write_text(run("snapshot", files)[1])
    for source in (files, tmp_path / "snapshot.json"):
        assert ask("plan", source)["workloads"][0]["state"] == state


def test_a_namespace_whose_rules_cannot_be_read_costs_a_warning(plan):
    entries, warnings = plan(example("jobset"), namespace("defaultTolerations", "team"))
    assert entries[0]["state"] == "admitted"
    assert f"Namespace default: {NOTE}defaultTolerations: it is not a JSON list" in warnings


def mappings(tree):
    if isinstance(tree, dict):
        yield tree
    for inner in (
        tree.values() if isinstance(tree, dict) else tree if isinstance(tree, list) else ()
    ):
        yield from mappings(inner)


@pytest.mark.parametrize("kind", KINDS)
def test_a_topology_request_anywhere_above_a_pod_is_honoured_or_named(plan, kind):
    """It is tried as the metadata of each object, and of all that holds a pod template."""
    tried = 0
    for index, _ in enumerate(mappings(example(kind))):
        documents = example(kind)
        place = list(mappings(documents))[index]
        if "apiVersion" not in place and '"containers"' not in json.dumps(list(place.values())):
            continue
        if place.keys() & {"Master", "Launcher", "plural"} or place.get("kind") == "JobKind":
            continue
        meta = place.setdefault("metadata", {})
        meta["annotations"] = meta.get("annotations", {}) | ASKED["annotations"]
        entries, warnings = plan(documents)
        named = REQUIRED in warnings or "topology request" in warnings
        assert named or any(each["state"] != "admitted" for each in entries), (
            list(place),
            place.get("kind"),
        )
        tried += 1
    assert tried


def patch(role, **template):
    roles = [{"name": role, "template": template}]
    return {
        "manager": "a.io/b",
        "trainingRuntimeSpec": {"template": {"spec": {"replicatedJobs": roles}}},
    }


@pytest.mark.parametrize(
    ("fields", "said"),
    [
        ({"podTemplateOverrides": [{"spec": {}}]}, "spec.podTemplateOverrides is not read"),
        ({"podSpecOverrides": [{"nodeSelector": {}}]}, "spec.podSpecOverrides is not read"),
        (ASKED, "spec.annotations (it holds a topology request"),
        ({"runtimePatches": [patch("node", metadata=ASKED)]}, "as an annotation of spec.runtimeP"),
        (
            {"runtimePatches": [patch("nodes", spec={"template": {"metadata": ASKED}})]},
            "its runtime has no such replicated job",
        ),
    ],
)
def test_a_trainjobs_change_that_reaches_no_pod_is_named(plan, fields, said):
    documents = example("trainjob")
    next(each for each in documents if each["kind"] == "TrainJob")["spec"] |= fields
    assert said in plan(documents)[1]
