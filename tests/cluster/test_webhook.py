"""What the webhook changes, what it refuses, and what goes on while it is down."""

import json
import subprocess

import pytest
from stagehand import FILLER, GATE, QUEUE, condition, job, uids

from closeknit.sandbox import ApiError, objects
from closeknit.sandbox.objects import RACK


def test_mistakes_are_refused_with_their_fix_and_running_jobs_go_on(stage, sandbox):
    stage.build(objects.kueue("Cohort", "a", spec={"parentName": "b"}))
    pods = stage.run("train", 2, slices=(RACK, 2), spec={"completions": 4})
    over_lent = objects.queue("team", 8, cohortName="a")[0]
    over_lent["spec"]["resourceGroups"][0]["flavors"][0]["resources"][0]["lendingLimit"] = 9
    for manifest, cause in (
        (job("both", 2, required=RACK, preferred=RACK), "podset-preferred-topology"),
        (job("oversized", 3, slices=(RACK, 4)), "podset-slice-size"),
        (
            job("train", 2, slices=(RACK, 2), spec={"parallelism": 1, "completions": 4}),
            "slice-size",
        ),
        (objects.policy(reservation={"after": "soon"}), r"spec\.reservation\.after: 'soon'"),
        (objects.kueue("Cohort", "b", spec={"parentName": "a"}), "spec.parentName.*b -> a -> b"),
        (over_lent, r"resources\[0\]\.lendingLimit"),
    ):
        with pytest.raises(ApiError, match=cause):
            sandbox.apply(manifest)
    assert uids(sandbox.pods("train")) == uids(pods)


def test_a_brittle_job_and_one_with_a_misspelt_queue_are_warned_of_and_queued(stage, sandbox):
    stage.build()

    def submit(manifest):
        command = [sandbox.kubectl_path, f"--kubeconfig={sandbox.kubeconfig}", "create", "-f", "-"]
        sent = json.dumps(manifest)
        return subprocess.run(
            command, input=sent, text=True, capture_output=True, check=True
        ).stderr

    assert "backoffLimit of 6; set backoffLimitPerIndex: 6" in submit(job("brittle", 16))
    assert sandbox.get("Job", "brittle")["spec"]["suspend"] is True
    assert submit(job("sturdy", 16, retries=6)) == submit(job("small", 4)) == ""
    assert "a LocalQueue named taem; did you mean team?" in submit(job("astray", 1, queue="taem"))
    assert sandbox.get("Job", "astray")["spec"]["suspend"] is True


def test_a_user_cannot_pass_the_queue_by_resuming_or_copying_a_job(stage, sandbox):
    stage.build(nodes=1)
    stage.run("first")
    assert stage.submit("second")["spec"]["suspend"] is True
    assert stage.suspend("second", False)["spec"]["suspend"] is True

    copy = job("copy", annotations=sandbox.get("Job", "first")["metadata"]["annotations"])
    copy["spec"]["template"]["spec"] = sandbox.get("Job", "first")["spec"]["template"]["spec"]
    made = sandbox.create(copy)["spec"]
    assert made["suspend"] is True
    assert GATE not in made["template"]["spec"].get("schedulingGates", [])
    for name in ("second", "copy"):
        stage.waits(name, "WaitingForQuota")
        assert not sandbox.pods(name)


def test_applying_a_manifest_again_leaves_its_job_running(stage, sandbox):
    stage.build()
    sandbox.patch("ResourceFlavor", objects.FLAVOR, {"spec": {"tolerations": [{"key": "pool"}]}})

    def apply(name, suspend):
        manifest = job(name, spec={"suspend": suspend})
        manifest["spec"]["template"]["spec"]["tolerations"] = [{"operator": "Exists"}]
        out = sandbox.kubectl("apply", "-f", "-", "-o", "json", stdin=json.dumps(manifest))
        return json.loads(out)["spec"]["suspend"]

    for name, suspend in (("same", True), ("changed", False)):
        apply(name, suspend)
        sandbox.wait_running(name, 1)
    assert (apply("same", True), apply("changed", True)) == (False, True)
    assert {"key": "pool", "operator": "Equal"} in sandbox.get("Job", "same")["spec"]["template"][
        "spec"
    ]["tolerations"]
    assert stage.suspend("same")["spec"]["suspend"] is True


def test_a_default_queue_opts_its_namespace_in_from_the_next_job_on(stage, sandbox):
    stage.build(FILLER, nodes=4, quota=4)
    earlier = stage.run("earlier", queue=None)
    sandbox.create(objects.kueue("LocalQueue", "default", spec={"clusterQueue": "team"}))
    caught = stage.submit("caught", queue=None)
    assert caught["metadata"]["labels"][QUEUE] == "default"
    stage.until("caught", "PodsReady")

    check = job("check", queue=None)
    check["spec"]["template"]["spec"]["priorityClassName"] = "filler"
    assert not sandbox.create(check)["spec"]["suspend"]
    sandbox.wait_running("check", 1)
    assert len(sandbox.list("Workload")) == 1
    assert uids(sandbox.pods("earlier")) == uids(earlier)

    def selected():
        hooks = sandbox.get("MutatingWebhookConfiguration", "closeknit")["webhooks"]
        return any(hook["name"].startswith("default.") for hook in hooks)

    assert selected()
    sandbox.delete("LocalQueue", "default")
    sandbox.wait_until(lambda: not selected())


def test_an_outage_touches_only_new_jobs_that_opt_in(stage, sandbox):
    stage.build(nodes=3, quota=8)
    for name in ("finishes", "deleted"):
        stage.run(name)
    stage.submit("waiting")
    assert stage.serve.process.terminate() == 0

    stage.run("unmanaged", queue=None)
    with pytest.raises(ApiError, match=r"jobs\.closeknit\.dev"):
        stage.submit("queued")
    with pytest.raises(ApiError, match=r"jobs\.closeknit\.dev"):
        stage.suspend("waiting", False)
    sandbox.kubelet.finish_job("finishes")
    sandbox.wait_until(lambda: condition(sandbox.get("Job", "finishes"), "Complete"))
    sandbox.kubectl("delete", "job", "deleted", "--cascade=foreground", "--timeout=30s")

    # What slips past the webhook meanwhile is reported, and harms nothing.
    sandbox.apply(objects.policy(reservation={"after": "soon"}))
    stage.serve.restart()
    sandbox.wait_running("waiting", 1)
    valid = sandbox.wait_until(
        lambda: condition(sandbox.get("SchedulerPolicy", "default"), "Valid")
    )
    assert valid["status"] == "False"
    assert "spec.reservation.after" in valid["message"]
