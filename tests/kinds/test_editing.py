"""What an admission adds to each kind that can be suspended, and taking it out again."""

import json

import pytest
from hall import crd, example
from lifecycles import pod_specs
from msgspec.structs import replace

from closeknit.apis import kinds
from closeknit.apis.codec import decode, to_tree
from closeknit.apis.meta import Meta
from closeknit.convert.workloads.catalog import Catalog
from closeknit.jobs import adapter_for, suspend
from closeknit.jobs.versions import OLDEST, why_unsupported
from closeknit.model import Flavor, FrozenMap, Repair, Toleration

KINDS = "jobset pytorchjob mpijob trainjob rayjob raycluster rayservice tfjob appwrapper"


@pytest.fixture(params=KINDS.split())
def job(request):
    return read(*example(request.param))


def test_an_admitted_job_gates_its_pods_so_that_a_rank_can_move(job):
    assert not suspend.gates_its_pods(job)
    assert suspend.gates_its_pods(suspend.resumed(job, "workload", {}))


def test_the_gate_comes_out_with_no_other_object_at_hand_as_in_an_uninstall(job):
    def stored(edited):
        tree = to_tree(edited)
        for derived in ("jobSet", "wrapped"):  # Filled in by the adapter, and not in the API.
            tree.pop(derived, None)
        return decode(kinds.kind_of(job), tree)

    stopped = stored(suspend.queued(suspend.resumed(job, "workload", {})))
    assert suspend.as_submitted(stopped) == stored(suspend.queued(job))


def read(*manifests):
    """The last of them, resolved."""
    catalog = Catalog()
    for tree in manifests:
        obj = decode(kinds.find_kind(tree["apiVersion"], tree["kind"]), tree)
        catalog.put(obj)
    return adapter_for(obj).resolved(obj, (), catalog.training_runtimes)


def test_a_train_jobs_patch_leaves_trainers_webhook_nothing_to_add():
    runtime, tree = example("trainjob")
    tree["metadata"]["creationTimestamp"] = "2026-01-01T00:00:00Z"
    (patch,) = to_tree(suspend.resumed(read(runtime, tree), "w", {}))["spec"]["runtimePatches"]
    assert patch["time"]


def test_a_train_job_asks_for_the_same_pods_whichever_admission_its_job_set_still_shows():
    runtime, tree = example("trainjob")
    next(pod_specs(runtime))["nodeSelector"] = {"pool": "a"}
    taint = Toleration("gpu", "Exists")
    flavor = Flavor("f", FrozenMap({"pool": "a", "zone": "z"}), tolerations=(taint,))
    waiting = read(runtime, tree)
    admitted = suspend.resumed(waiting, "w", {"node": [flavor]})
    (patch,) = to_tree(admitted)["spec"]["runtimePatches"]
    notes = patch["trainingRuntimeSpec"]["template"]["metadata"]["annotations"]
    made = suspend.resumed(waiting.job_set, "w", {"node": [flavor]})
    made = replace(made, metadata=Meta(annotations=notes))
    for stored in (waiting, admitted):
        adapter = adapter_for(stored)
        assert adapter.pod_sets(adapter.resolved(stored, [made], {})) == adapter.pod_sets(waiting)


@pytest.mark.parametrize(
    ("policy", "retries", "repair"),
    [
        ("OnFailure", 3, Repair.NODES),
        ("OnFailure", 0, Repair.NONE),
        ("ExitCode", 3, Repair.NONE),
        ("Never", 3, Repair.NONE),
    ],
)
def test_a_pytorch_job_is_swapped_only_if_it_survives_a_rank_that_exits_with_1(
    policy, retries, repair
):
    (tree,) = example("pytorchjob")
    tree["spec"]["pytorchReplicaSpecs"]["Worker"]["restartPolicy"] = policy
    tree["spec"]["runPolicy"] = {"backoffLimit": retries}
    job = read(tree)
    assert adapter_for(job).repair(job) is repair


@pytest.mark.parametrize("kind", OLDEST, ids=lambda kind: kind.name)
def test_a_crd_is_too_old_exactly_if_it_lacks_the_field(kind):
    definition, (release, field) = crd(kind), OLDEST[kind]
    assert why_unsupported(kind, json.dumps(definition).encode()) is None

    older = {"properties": {"other": {}}}
    for name in reversed(field.split(".")[:-1]):
        older = {"properties": {name: older}}
    for version in definition["spec"]["versions"]:
        version["schema"] = {"openAPIV3Schema": older}
    assert f"install {release} or later" in why_unsupported(kind, json.dumps(definition).encode())
