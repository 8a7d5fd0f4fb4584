"""Who is recorded as a job's submitter, and that nobody can write another's name there."""

from copy import deepcopy

from stagehand import GATE, QUEUE, job, pod
from test_guards import deployment, meta, refused, researcher

BY = "closeknit.dev/submitted-by"
ANN, BOB = (f"system:serviceaccount:default:{name}" for name in ("ann", "bob"))
AS_BOB = {BY: BOB}


def cron_job(name, **metadata):
    template = {"metadata": metadata, "spec": job(name)["spec"]}
    spec = {"schedule": "0 0 1 1 *", "jobTemplate": template}
    return {"apiVersion": "batch/v1", "kind": "CronJob", "metadata": {"name": name}, "spec": spec}


def fired(cron, name):
    """The Job that Kubernetes, or `kubectl create job --from`, makes of a CronJob."""
    template, own = cron["spec"]["jobTemplate"], cron["metadata"]
    owner = {"apiVersion": "batch/v1", "kind": "CronJob", "name": own["name"], "uid": own["uid"]}
    metadata = template["metadata"] | {"name": name, "ownerReferences": [owner]}
    return job(name) | {"metadata": metadata}


def test_the_submitter_is_whoever_asked_and_cannot_be_forged(stage, sandbox):
    stage.build(nodes=8)
    ann, bob = researcher(sandbox, "ann"), researcher(sandbox, "bob")
    served = deployment("served")
    served["spec"]["template"]["metadata"]["annotations"] = AS_BOB
    replicas = deployment("replicas") | {"kind": "StatefulSet"}
    replicas["metadata"]["annotations"] = AS_BOB
    grouped = {QUEUE: "team", "kueue.x-k8s.io/pod-group-name": "group"}
    size = {"kueue.x-k8s.io/pod-group-total-count": "1"}
    for manifest in (
        job("train", annotations=AS_BOB),
        pod("bare", labels={QUEUE: "team"}, annotations=AS_BOB),
        pod("member", labels=grouped, annotations=size | AS_BOB),
        served,
        replicas,
    ):
        ann.create(manifest)
    cron = ann.create(cron_job("nightly", labels={QUEUE: "team"}, annotations=AS_BOB))
    sandbox.create(fired(cron, "on-time"))
    bob.create(fired(cron, "by-hand"))
    ann.create(job("late", queue=None, spec={"suspend": True}))
    bob.patch("Job", "late", meta(labels={QUEUE: "team"}))

    def submitters():
        found = sandbox.list("Workload")
        named = {w["metadata"]["name"].split("-")[1]: w["metadata"]["annotations"] for w in found}
        return len(named) == 8 and {name: noted.get(BY) for name, noted in named.items()}

    assert sandbox.wait_until(submitters, "eight Workloads") == {
        **dict.fromkeys(("train", "bare", "group", "served", "replicas", "on"), ANN),
        **dict.fromkeys(("by", "late"), BOB),
    }
    for value in (BOB, None):
        edited = bob.patch("Job", "train", meta(annotations={BY: value}))
        assert edited["metadata"]["annotations"][BY] == ANN

    stage.serve.kill()
    by_hand = deepcopy(served) | {"kind": "ReplicaSet", "metadata": {"name": "by-hand"}}
    self_gated = pod("gated", spec={"schedulingGates": [GATE]}, annotations=AS_BOB)
    in_template = {"metadata": {"annotations": AS_BOB}}
    attempts = [
        (ann.create, job("unseen", queue=None, annotations=AS_BOB)),
        (ann.create, cron_job("unseen", annotations=AS_BOB)),
        (ann.create, by_hand),
        (ann.create, self_gated),
        (bob.patch, "Job", "train", meta(annotations=AS_BOB)),
        (ann.patch, "Job", "train", meta(annotations={BY: None})),
        (ann.patch, "Pod", "bare", meta(annotations=AS_BOB)),
        (ann.patch, "StatefulSet", "replicas", meta(annotations=AS_BOB)),
        (ann.patch, "Deployment", "served", meta({"template": in_template})),
        (ann.patch, "CronJob", "nightly", meta({"jobTemplate": in_template})),
    ]
    refused(("records who submitted it", *each) for each in attempts)
    stage.serve.restart()
