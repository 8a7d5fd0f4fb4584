"""What a namespace's user cannot do to get past the queue, with the controller up or down."""

import base64
import gzip
import json
import ssl
from contextlib import closing, suppress
from functools import partial
from http.client import HTTPSConnection

import pytest
from kueue_double import Kueue
from stagehand import FILLER, GATE, QUEUE, job, pod, uids
from tripwire import refusing

from closeknit.sandbox import ApiError, objects
from closeknit.sandbox.client import STRATEGIC_PATCH

WORKLOAD = "kueue.x-k8s.io/workload"
ELASTIC = "kueue.x-k8s.io/elastic-job"
STATE, INJECTED = "closeknit.dev/state", "closeknit.dev/injected"


def deployment(name):
    labels = {"app": name}
    template = {"metadata": {"labels": labels}, "spec": pod(name)["spec"] | {"restartPolicy": None}}
    spec = {"selector": {"matchLabels": labels}, "template": template}
    metadata = {"name": name, "labels": {QUEUE: "team"}}
    return {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": metadata, "spec": spec}


def owned_by(owner):
    meta = owner["metadata"]
    named = {"apiVersion": "batch/v1", "kind": "Job", "name": meta["name"], "uid": meta["uid"]}
    return [named | {"controller": True}]


def meta(spec=None, **fields):
    return {"metadata": fields, "spec": spec or {}}


def researcher(sandbox, name="researcher"):
    user = sandbox.user(name, "edit", "closeknit-batch-user")

    def has_rights():
        try:
            return user.list("Workload", "default") + user.list("Pod", "default") is not None
        except ApiError:
            return False

    sandbox.wait_until(has_rights, "the roles to be aggregated")
    return user


def refused(attempts):
    """Each is what the refusal must say, a function and its arguments."""
    for saying, attempt, *arguments in attempts:
        with pytest.raises(ApiError, match=saying):
            attempt(*arguments)


@pytest.mark.parametrize("installed", [True, False], ids=["installed", "one identity, CRDs alone"])
def test_no_edit_gets_past_quota_with_the_controller_up_or_down(stage, sandbox, installed):
    stage.build(nodes=4, quota=4, start=False)
    stage.start(kubeconfig=None if installed else sandbox.kubeconfig)
    user = researcher(sandbox) if installed else sandbox
    user.create(job("running", spec={"completions": 9}))
    running = sandbox.wait_running("running", 1)
    first = running[0]["metadata"]["name"]
    user.create(job("waiting"))
    plain = pod("plain", labels={QUEUE: "team"})
    plain["spec"]["containers"][0]["resources"]["requests"] = {"cpu": "1"}
    user.create(plain)
    theirs = stage.workload("running")["metadata"]["name"]
    go, no_gates = {"suspend": False}, {"schedulingGates": None}
    unqueued, anchor = {QUEUE: None}, owned_by(sandbox.get("Job", "running"))
    edits = [
        ("cannot be removed", "Job", "waiting", meta(labels=unqueued)),
        ("cannot be removed|failed calling", "Job", "waiting", meta(go, labels=unqueued)),
        ("cannot be removed", "Job", "running", meta(labels={QUEUE: ""})),
        ("only its admission|operator", "Job", "waiting", meta(go, ownerReferences=anchor)),
        ("are closeknit's", "Job", "waiting", meta(annotations={STATE: "Admitted"})),
        ("are closeknit's", "Job", "running", meta(annotations={INJECTED: None})),
        ("immutable|must stay", "Job", "running", meta({"template": {"spec": no_gates}})),
        ("only closeknit may remove", "Pod", "plain", meta(no_gates)),
        ("cannot be removed", "Pod", "plain", meta(labels=unqueued)),
        ("cannot change", "Pod", "plain", meta(annotations={WORKLOAD: theirs})),
        ("cannot change", "Pod", first, meta(annotations={"closeknit.dev/node": "r01-n04"})),
        ("cannot change", "Pod", first, meta(labels={"batch.kubernetes.io/controller-uid": None})),
    ]
    forged = pod("forged", labels={QUEUE: "team"}, annotations={WORKLOAD: theirs})
    attempts = [(saying, user.patch, *rest) for saying, *rest in edits]
    # As the StatefulSet controller would make it, from a template that names the Workload.
    its_set = [anchor[0] | {"apiVersion": "apps/v1", "kind": "StatefulSet"}]
    in_a_set = forged | {"metadata": forged["metadata"] | {"ownerReferences": its_set}}
    # As an operator that has its own integration with Kueue would make it.
    solver = [anchor[0] | {"apiVersion": "example.com/v1", "kind": "Solver", "controller": True}]
    integrated = pod("solver", annotations={WORKLOAD: theirs}, ownerReferences=solver)
    integrated["spec"]["schedulingGates"] = [{"name": ELASTIC}]
    user.create(integrated)
    labelled = forged | {"metadata": forged["metadata"] | {"ownerReferences": solver}}
    # With Kueue's label, it would pass for a pod that Kueue had released in somebody's group.
    kueues = {"kueue.x-k8s.io/managed": "true"}
    released = pod("let-go", labels=kueues, annotations={WORKLOAD: theirs}, ownerReferences=solver)
    attempts += [
        ("only closeknit may remove", user.patch, "Pod", "solver", meta(no_gates)),
        ("cannot change", user.patch, "Pod", "solver", meta(labels=kueues)),
        ("cannot name a Workload", user.create, released),
        ("cannot name a Workload", user.create, labelled),
        ("cannot name a Workload", user.create, forged),
        ("cannot name a Workload", sandbox.create, in_a_set),
    ]
    if installed:
        status = f"{sandbox.resource('Workload').path('default', theirs)}/status"
        child = job("child")
        child["metadata"]["ownerReferences"] = anchor
        cuckoo = pod("cuckoo", labels={QUEUE: "team"}, ownerReferences=anchor)
        attempts += [
            ("operator", user.create, child),
            ("operator", user.create, cuckoo),
            ("operator", user.patch, "Pod", first, meta(ownerReferences=None)),
            ("may gain labels", user.patch, "Pod", first, meta(labels={"job-name": None})),
            ("cannot update", user.connection.request, "PUT", status, {}),
            ("only Kueue may", Kueue(user).hold_lease),
            ("cannot delete", user.delete, "Workload", theirs),
            ("cannot create", user.create, objects.queue("mine", 64)[1]),
        ]
    resize = f"{sandbox.resource('Pod').path('default', 'plain')}/resize"
    larger = meta({"containers": [{"name": "main", "resources": {"requests": {"cpu": "99"}}}]})
    resizing = partial(sandbox.connection.request, content_type=STRATEGIC_PATCH)
    attempts += [("cannot be resized", resizing, "PATCH", resize, larger)]
    refused(attempts)
    user.patch("Pod", first, meta(labels={"note": "mine"}))

    user.create(deployment("serving"))
    stage.serve.kill()
    refused(attempts)
    unlabelled = meta({"template": {"metadata": {"labels": unqueued}}})
    refused([("must stay on its pod", user.patch, "Deployment", "serving", unlabelled)])
    refused(
        [
            ("failed calling webhook", user.create, job("late")),
            ("failed calling webhook", user.create, pod("late", labels={QUEUE: "team"})),
            ("failed calling webhook", user.patch, "Job", "waiting", meta(go)),
        ]
    )
    user.patch("Job", "running", meta({"parallelism": 3}))
    extra = stage.gated("running", 2)[0]["metadata"]["name"]
    refused([("only closeknit may remove", user.patch, "Pod", extra, meta(no_gates))])
    user.create(pod("ordinary"))
    sandbox.wait_until(lambda: sandbox.get("Pod", "ordinary")["status"]["phase"] == "Running")
    user.patch("Pod", "ordinary", meta(labels={"note": "mine"}))
    refused([("still waits", user.patch, "Pod", "ordinary", meta(labels={QUEUE: "team"}))])
    assert uids(sandbox.wait_running("running", 1)) == uids(running)

    stage.serve.restart()
    stage.until("running", "Evicted", reason="Resized")
    if not installed:
        sandbox.delete("ValidatingAdmissionPolicy", "closeknit-pods")
        sandbox.delete("MutatingWebhookConfiguration", "closeknit")
        sandbox.wait_until(lambda: sandbox.find("ValidatingAdmissionPolicy", "closeknit-pods"))


def test_kueue_passes_the_guards_by_its_rights_and_not_its_name(sandbox):
    sandbox.install()
    sandbox.wait_until(sandbox.is_guarded)
    sandbox.create(pod("gated", spec={"schedulingGates": [GATE]}))
    opening = ("Pod", "gated", meta({"schedulingGates": None}))
    namesake = researcher(sandbox, "kueue-controller-manager")
    refused([("only closeknit may remove", namesake.patch, *opening)])
    account = "--serviceaccount=default:kueue-controller-manager"
    sandbox.kubectl("create", "clusterrolebinding", "kueue", "--clusterrole=closeknit", account)

    def opened():
        with suppress(ApiError):  # Until the API server has heard of the binding.
            return namesake.patch(*opening)

    sandbox.wait_until(opened, "the gate to be removed")


def test_kubernetes_own_controllers_count_as_operators(sandbox):
    """The sandbox's have an administrator's rights. A real cluster's have these accounts."""
    for account, resource in (
        ("job-controller", "jobs"),
        ("statefulset-controller", "statefulsets"),
        ("daemon-set-controller", "daemonsets"),
        ("generic-garbage-collector", "jobs"),
    ):
        who = f"--as=system:serviceaccount:kube-system:{account}"
        assert "yes" in sandbox.kubectl(
            "auth", "can-i", "update", resource, "--subresource=status", who
        )


def test_a_job_cannot_be_enlarged_behind_the_controllers_back(stage, sandbox):
    stage.build(nodes=4, quota=8, start=False)
    stage.run("adopted", spec={"completions": 9})
    stage.run("outside", queue=None)
    stage.start()
    stage.until("adopted", "Admitted")
    sandbox.wait_until(
        lambda: STATE in sandbox.get("Job", "adopted")["metadata"].get("annotations", {})
    )
    refused(
        [
            ("before it grows", sandbox.patch, "Job", "adopted", meta({"parallelism": 2})),
            ("cannot join", sandbox.patch, "Job", "outside", meta(labels={QUEUE: "team"})),
        ]
    )


def test_a_pod_of_another_namespace_cannot_join_a_gang(stage, sandbox):
    stage.build({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "other"}})
    sandbox.patch("ClusterQueue", "team", {"spec": {"stopPolicy": "Hold"}})
    sandbox.wait_until(lambda: "Stopped" in str(sandbox.get("ClusterQueue", "team").get("status")))
    victim = stage.submit("victim", 2)
    # With a true owner as well, the garbage collector only tries to remove the false one.
    anchor = sandbox.create(pod("anchor", gpus=0, namespace="other"))["metadata"]
    second = {"apiVersion": "v1", "kind": "Pod", "name": "anchor", "uid": anchor["uid"]}
    labels = {"batch.kubernetes.io/job-completion-index": "0"}
    owners = [*owned_by(victim), second]
    with refusing(sandbox, "pods", "object.metadata.name == 'cuckoo' && oldObject != null"):
        made = pod("cuckoo", 0, {"nodeName": "r01-n01"}, labels=labels, ownerReferences=owners)
        made["metadata"]["namespace"] = "other"
        sandbox.create(made)
        sandbox.patch("ClusterQueue", "team", {"spec": {"stopPolicy": "None"}})
        sandbox.wait_running("victim", 2)
    assert "deletionTimestamp" not in sandbox.get("Pod", "cuckoo", "other")["metadata"]


def test_a_queued_only_namespace_gives_gpus_to_nothing_else(stage, sandbox):
    default = objects.kueue("LocalQueue", "default", spec={"clusterQueue": "team"})
    stage.build(FILLER, default, nodes=4, quota=4)
    user = researcher(sandbox)
    sandbox.patch(
        "Namespace", "default", {"metadata": {"labels": {"closeknit.dev/queued-only": "true"}}}
    )
    path = f"{sandbox.resource('Pod').path('default')}?dryRun=All"

    def is_refused():
        try:
            user.connection.request("POST", path, pod("bare"))
        except ApiError as error:
            return "only through a queue" in str(error)

    sandbox.wait_until(is_refused)
    stage.run("orphaning")
    sandbox.kubectl("delete", "job", "orphaning", "--cascade=orphan", "--wait=false")
    sandbox.wait_until(lambda: not sandbox.pods("orphaning"), "the orphan to be deleted")
    stage.run("queued", queue=None)
    user.create(pod("no-gpu", gpus=0))
    user.create(pod("self-gated", spec={"schedulingGates": [GATE]}))
    refused([("only through a queue", user.create, pod("bound", spec={"nodeName": "r01-n04"}))])

    # An owner spares a Job the queue, but not its pods the gate.
    child = job("child", queue=None, pod_annotations={WORKLOAD: "none"})
    child["metadata"]["ownerReferences"] = owned_by(sandbox.get("Job", "queued"))
    user.create(child)
    sandbox.wait_until(
        lambda: "only through" in stage.events("Job", "child").get("FailedCreate", "")
    )
    assert GATE in sandbox.get("Pod", "self-gated")["spec"]["schedulingGates"]

    sandbox.wait_until(
        lambda: "filler" in str(sandbox.get("MutatingWebhookConfiguration", "closeknit"))
    )
    stage.serve.kill()
    check = job("check", queue=None)
    check["spec"]["template"]["spec"]["priorityClassName"] = "filler"
    user.create(check)
    sandbox.wait_running("check", 1)


def test_naming_a_topology_policy_spares_no_job_the_default_queue(stage, sandbox):
    default = objects.kueue("LocalQueue", "default", spec={"clusterQueue": "team"})
    level = {"name": "rack", "labelKey": objects.RACK, "weight": 50}
    policy = objects.policy(levels=[level]) | {"kind": "TopologyPolicy"}
    stage.build(FILLER, default, policy, nodes=4, quota=0)
    for name, metadata, spec in (
        ("grouped", {"annotations": {"kueue.x-k8s.io/pod-group-name": "g"}}, {}),
        ("coscheduled", {"labels": {"scheduling.x-k8s.io/pod-group": "g"}}, {}),
        ("negative", {}, {"priorityClassName": "filler"}),
    ):
        made = job(name, queue=None, annotations={"scheduling.k8s.io/topology-policy": "default"})
        template = made["spec"]["template"]
        template |= {"metadata": metadata, "spec": template["spec"] | spec}
        assert sandbox.create(made)["metadata"]["labels"][QUEUE] == "default"
        stage.waits(name, "ExceedsMaxQuota")


def test_the_webhook_refuses_what_is_too_large_or_no_review(serve, sandbox):
    (hook, *_) = sandbox.get("MutatingWebhookConfiguration", "closeknit")["webhooks"]
    tls = ssl.create_default_context(
        cadata=base64.b64decode(hook["clientConfig"]["caBundle"]).decode()
    )
    tls.verify_flags &= ~ssl.VERIFY_X509_STRICT

    def post(body, **headers):
        with closing(HTTPSConnection("127.0.0.1", serve.webhook_port, context=tls)) as link:
            link.request("POST", "/jobs", body, headers)
            return link.getresponse().status

    large = b" " * (7 * 2**20 + 1)
    assert post(large) == 413
    assert post(gzip.compress(large), **{"Content-Encoding": "gzip"}) == 413
    assert post(b"[" * 100_000) == 400
    kind = {"group": "", "version": "v1", "kind": "Secret"}
    assert post(json.dumps({"request": {"uid": "1", "kind": kind, "object": {}}})) == 400
    assert serve.is_ready()
