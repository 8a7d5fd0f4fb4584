"""Described kinds, Spark, AppWrapper and stray queue labels, under `plan` and `check`."""

import json
from copy import deepcopy

import pytest
from hall import CLUSTER, QUEUE, example, schemaless_crd
from test_editing import read

import closeknit
from closeknit.apis import keys, kinds
from closeknit.apis.codec import decode, encode
from closeknit.apis.patches import patch_for
from closeknit.controller.migration.move import preflight
from closeknit.convert.workloads.catalog import Catalog
from closeknit.convert.workloads.workloads import draft_workload, queue_of
from closeknit.files.inventory import Inventory, Source
from closeknit.jobs import adapter_for, suspend
from closeknit.jobs.versions import why_unsupported
from closeknit.model import Flavor, FrozenMap, Repair, Toleration
from closeknit.sandbox import objects
from closeknit.views.migrate import Migration

FLAVOR = Flavor("f", FrozenMap({"pool": "a"}), tolerations=(Toleration("gpu", "Exists"),))

DEFAULT_QUEUE = objects.kueue("LocalQueue", "default", spec={"clusterQueue": "kinds"})


@pytest.fixture
def entry(ask, saved):
    return lambda *manifests: ask("plan", CLUSTER, saved(*manifests))["workloads"][0]


def counts(job):
    return [(each.name, each.count) for each in adapter_for(job).pod_sets(job)]


def merged(tree, patch):
    """As the API server applies a merge patch."""
    if not isinstance(patch, dict):
        return patch
    tree = tree if isinstance(tree, dict) else {}
    changed = {key: merged(tree.get(key), value) for key, value in patch.items()}
    return {key: value for key, value in (tree | changed).items() if value is not None}


def admitted(tree):
    job = read(tree)
    flavors = {name: [FLAVOR] for name, _ in counts(job)}
    return merged(tree, patch_for(tree, job, suspend.resumed(job, "w", flavors)))


def evicted(tree):
    job = read(tree)
    return merged(tree, patch_for(tree, job, suspend.as_submitted(suspend.queued(job))))


def test_a_tf_job_has_kueues_order_and_no_replica_type_is_left_ungated(entry):
    (job,) = example("tfjob")
    roles = job["spec"]["tfReplicaSpecs"]
    roles["PS"] = roles["Evaluator"] = {"template": roles["Worker"]["template"]}
    assert counts(read(job)) == [("chief", 1), ("ps", 1), ("worker", 3), ("evaluator", 1)]
    roles["worker"] = roles.pop("Worker")
    assert "spec.tfReplicaSpecs.worker is unknown; use Chief, Master" in entry(job)["message"]


@pytest.mark.parametrize(
    ("file", "policy", "repair"),
    [
        ("tfjob", "OnFailure", Repair.NONE),
        ("jaxjob", "OnFailure", Repair.NODES),
        ("jaxjob", "ExitCode", Repair.NONE),
        ("jaxjob", None, Repair.NONE),
        ("xgboostjob", "OnFailure", Repair.NONE),
        ("paddlejob", None, Repair.NODES),
    ],
)
def test_a_rank_moves_only_if_the_kinds_restart_policy_would_bring_it_back(file, policy, repair):
    (tree,) = example(file)
    next(iter(tree["spec"].values()))["Worker"]["restartPolicy"] = policy
    job = read(tree)
    assert adapter_for(job).repair(job) is repair


def test_a_job_kind_may_follow_its_jobs_and_holds_for_one_command(entry, ask, saved):
    description, job = example("in-house")
    assert entry(job, description)["state"] == "admitted"
    assert not ask("plan", CLUSTER, saved(job))["workloads"]
    job["spec"]["roles"][0]["size"] = "many"
    with pytest.raises(closeknit.InputError, match=r"Sweep default/sweep: spec\.roles\[0\]\.size"):
        closeknit.plan(CLUSTER, saved(job, description))


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ({"suspend": "paused"}, "spec.suspend: 'paused' is not a path"),
        ({"suspend": "status.paused"}, "must be within spec"),
        ({"suspend": "spec.roles"}, "reads a part of spec.roles[*].template differently"),
        ({"deadline": "spec.roles.limit"}, "differently"),
        ({"kind": "Job"}, "already reads a kind named Job"),
        ({"apiVersion": "v1"}, "spec.apiVersion"),
        ({"podSets": []}, "at least one"),
        ({"failed": [{"field": "status.phase"}]}, "a field and its values"),
        ({"rankLable": "x"}, "did you mean rankLabel?"),
    ],
)
def test_a_bad_job_kind_is_refused_by_its_file_and_field(run, saved, change, said):
    description = example("in-house")[0]
    file = saved(description | {"spec": description["spec"] | change})
    status, _, error = run("manifests", "--job-kinds", file)
    assert status == 2
    assert f"{file}: JobKind sweeps: " in error and said in error


def test_a_suspend_field_that_the_crd_would_drop_is_found():
    kind = kinds.described(decode(kinds.JOB_KIND, example("in-house")[0]).spec)
    definition = schemaless_crd(kind)
    assert why_unsupported(kind, json.dumps(definition).encode()) is None
    definition["spec"]["versions"][0]["schema"] = {"openAPIV3Schema": {"properties": {"spec": {}}}}
    assert "has no spec.control.paused" in why_unsupported(kind, json.dumps(definition).encode())


@pytest.mark.parametrize(
    ("spec", "executor", "cpu", "memory"),
    [
        ({}, {}, "1", "1408Mi"),
        ({}, {"memory": "10g", "cores": 4}, "4", "11264Mi"),
        ({"type": "Python"}, {"memory": "10g", "coreRequest": "500m"}, "500m", "14336Mi"),
        ({"memoryOverheadFactor": "0"}, {"memory": "2048"}, "1", "2432Mi"),
        ({"sparkConf": {"spark.executor.memory": "4g"}}, {"memoryOverhead": "1g"}, "1", "5120Mi"),
    ],
)
def test_an_executor_is_as_large_as_spark_makes_it(spec, executor, cpu, memory):
    (tree,) = example("sparkapplication")
    tree["spec"] |= spec | {"executor": executor}
    job = read(tree)
    (container,) = adapter_for(job).pod_sets(job)[1].template.spec.containers
    assert container.resources.requests == {"cpu": cpu, "memory": memory}


@pytest.mark.parametrize(
    ("spec", "said"),
    [
        ({"mode": "client"}, "spec.mode"),
        ({"sparkConf": {"spark.dynamicAllocation.enabled": "true"}}, "dynamic allocation"),
        ({"driver": {"memory": "lots"}}, "spec.driver.memory: 'lots' is not a size"),
    ],
)
def test_a_spark_application_that_no_quota_could_hold_is_invalid(entry, spec, said):
    (tree,) = example("sparkapplication")
    found = entry(tree | {"spec": tree["spec"] | spec})
    assert found["state"] == "invalid" and said in found["message"]


def test_sparks_admission_goes_in_its_templates_and_its_secrets_stay_out_of_snapshots(saved):
    (tree,) = example("sparkapplication")
    own = {"spec": {"containers": [{"name": "spark-kubernetes-driver", "image": "secret"}]}}
    tree["spec"] |= {"nodeSelector": {"zone": "z"}, "sparkConf": {"spark.key": "secret"}}
    tree["spec"]["driver"] |= {"template": own, "annotations": {"token": "secret"}}
    running = admitted(tree)
    for role in ("driver", "executor"):
        assert "nodeSelector" not in running["spec"][role]  # The operator allows only one.
        assert running["spec"][role]["template"]["spec"]["nodeSelector"] == {"pool": "a"}
    assert suspend.gates_its_pods(read(running))
    own["metadata"] = {}
    assert evicted(running)["spec"]["driver"] == tree["spec"]["driver"]
    assert b"secret" not in closeknit.snapshot(CLUSTER, saved(running))


def wrapper(*files, **more):
    (tree,) = example("appwrapper")
    tree["spec"]["components"] = [{"template": example(file)[-1], **more} for file in files]
    return tree


def test_an_app_wrapper_has_its_components_pod_sets_and_never_changes_them():
    tree = wrapper("pytorchjob", "jobset", "raycluster", "pod", "statefulset")
    assert "queued twice" in adapter_for(read(tree)).problem(read(tree))
    assert [count for _, count in counts(read(tree))] == [1, 3, 4, 1, 4, 1, 4]
    running = admitted(tree)["spec"]["components"]
    assert [len(each["podSetInfos"]) for each in running] == [2, 1, 2, 1, 1]
    assert running[2]["podSetInfos"][1]["labels"] == {keys.POD_SET: "appwrapper-4"}
    assert [each["template"] for each in running] == [
        each["template"] for each in tree["spec"]["components"]
    ]
    assert evicted(admitted(tree))["spec"]["components"] == tree["spec"]["components"]


def test_an_app_wrapper_expects_no_pod_that_its_job_has_finished_with():
    child = objects.job("inner", 4)
    (tree,) = example("appwrapper")
    tree["spec"]["components"] = [{"template": child}]
    job = read(tree)
    adapter = adapter_for(job)
    job = adapter.resolved(job, [decode(kinds.JOB, child | {"status": {"succeeded": 3}})], {})
    assert adapter.expected_pods(job) == {"appwrapper-0": 1}
    assert adapter.reserved_pods(job) == {"appwrapper-0": 4}


def test_an_app_wrapper_must_declare_what_its_operator_cannot_infer(entry, ask, saved, tmp_path):
    assert "podSets is missing" in entry(wrapper("tfjob"))["message"]
    assert (
        "no pod template at template.x"
        in entry(wrapper("tfjob", podSets=[{"path": "template.x"}]))["message"]
    )
    path = "template.spec.roles[0].template"
    declared = saved(wrapper("in-house", podSets=[{"path": path, "replicas": 4}]))
    (snapshot := tmp_path / "snapshot.json").write_bytes(closeknit.snapshot(CLUSTER, declared))
    assert len(ask("plan", snapshot)["workloads"][0]["pods"]) == 4

    group = "template.spec.leaderWorkerTemplate"
    too_few = [{"path": f"{group}.{role}Template"} for role in ("leader", "worker")]
    assert [n for _, n in counts(read(wrapper("leaderworkerset", podSets=too_few)))] == [2, 2]


def test_a_wrapped_job_is_planned_by_its_own_label_only_if_its_wrapper_has_none(ask, saved):
    def planned():
        return [
            (each["kind"], each["state"]) for each in ask("plan", CLUSTER, saved(tree))["workloads"]
        ]

    tree = wrapper("pytorchjob")
    assert planned() == [("AppWrapper", "admitted")]
    del tree["metadata"]["labels"]
    assert planned() == [("PyTorchJob", "admitted")]


def test_a_default_queue_passes_over_what_it_cannot_take(ask, saved, entry):
    (job,) = example("sparkapplication")
    labels = job["metadata"].pop("labels")
    assert entry(job, DEFAULT_QUEUE)["state"] == "admitted"
    job["spec"]["dynamicAllocation"] = {"enabled": True}
    plan = ask("plan", CLUSTER, saved(job, DEFAULT_QUEUE))
    assert not plan["workloads"]
    assert "default cannot take it: dynamic allocation" in str(plan["warnings"])
    job["metadata"]["labels"] = labels
    assert entry(job, DEFAULT_QUEUE)["state"] == "invalid"


def test_a_default_queue_passes_over_a_kind_whose_operator_is_too_old():
    (tree,), catalog = example("rayservice"), Catalog()
    del tree["metadata"]["labels"]
    catalog.default_queues.add("default")
    assert queue_of(read(tree), catalog) == "default"
    catalog.unsupported[kinds.RAY_SERVICE] = "install KubeRay 1.7"
    assert queue_of(read(tree), catalog) is None


def test_check_fails_on_a_queue_label_that_reaches_no_pod(run, saved):
    def errors(*manifests):
        out = run("check", CLUSTER, saved(*manifests), "-o", "json")[1]
        found = json.loads(out)["problems"]
        return [each["message"].split(":")[0] for each in found if each["code"] == "runs-unqueued"]

    sweep, (cron,) = example("in-house")[1], example("cronjob")
    assert errors(sweep) == ["Sweep default/sweep"]
    settings = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": sweep["metadata"]}
    assert not errors(settings, cron)

    by_pods, prebuilt = deepcopy(sweep), deepcopy(sweep)
    by_pods["spec"]["roles"][0]["template"]["metadata"]["labels"] = {QUEUE: "kinds"}
    prebuilt["metadata"]["labels"][keys.PREBUILT] = "own"
    pods = {"name": "main", "count": 1, "template": sweep["spec"]["roles"][0]["template"]}
    own = objects.kueue("Workload", "own", spec={"queueName": "kinds", "podSets": [pods]})
    own["metadata"]["ownerReferences"] = [{"kind": "Sweep", "name": "sweep"}]
    assert not errors(by_pods) and not errors(prebuilt) and not errors(sweep, own)

    cron["metadata"] |= cron["spec"]["jobTemplate"].pop("metadata")
    old = example("mpijob")[0] | {"apiVersion": "kubeflow.org/v1"}
    assert errors(cron, old) == ["CronJob default/cronjob", "MPIJob default/mpi"]
    assert not errors(cron, DEFAULT_QUEUE)


def test_kueue_is_not_handed_a_job_that_it_would_restart_or_never_start():
    inventory, report = Inventory(), Migration("kueue")
    for file in ("appwrapper", "sparkapplication", "tfjob"):
        draft = encode(draft_workload(read(*example(file)), Catalog()))
        draft["metadata"]["annotations"] = {keys.ARRIVAL: "1"}
        draft["status"] = {"admission": {"clusterQueue": "kinds", "podSetAssignments": []}}
        inventory.add(decode(kinds.WORKLOAD, draft), Source("test"))
    inventory.add(suspend.queued(read(*example("rayservice"))), Source("test"))
    preflight.check_return(inventory, report)
    (blocker,), (warning,) = report.blockers, report.warnings
    assert "AppWrapper" in blocker and "SparkApplication" in blocker and "TFJob" not in blocker
    assert "spec.suspend on RayService default/rayservice" in warning
