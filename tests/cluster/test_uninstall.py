"""`closeknit uninstall`."""

from contextlib import suppress

from autoscalers import HOSTNAME, NO_SCALE_DOWN, REQUEST_CRD
from barrier import catch_up
from kueue_double import Kueue
from stagehand import GATE, QUEUE, pod, uids
from tripwire import refusing

from closeknit.install.builders import manifest
from closeknit.install.bundle import installation
from closeknit.sandbox import ApiError


def gates(obj):
    spec = obj["spec"].get("template", obj)["spec"]
    return spec.get("schedulingGates", [])


def test_it_clears_gates_and_webhooks_and_starts_nothing_that_waits(stage, sandbox, run):
    def kept():
        notes = (
            (n["metadata"]["name"], n["metadata"].get("annotations")) for n in sandbox.list("Node")
        )
        return {name: each for name, each in notes if each}

    # An earlier test may have left this CRD, which is the sign of an autoscaler.
    crd = "CustomResourceDefinition", REQUEST_CRD["metadata"]["name"]
    if sandbox.find(*crd):
        sandbox.delete(*crd)
        sandbox.wait_until(lambda: not sandbox.find(*crd), "the autoscaler's CRD to go")
    stage.build(nodes=6, quota=16)
    sandbox.patch("Node", "r01-n01", {"metadata": {"annotations": {NO_SCALE_DOWN: "true"}}})
    running = stage.run("running", node_selector={HOSTNAME: "r01-n01"})
    stage.run("indexed", spec={"completions": 3})
    with refusing(sandbox, "pods", "request.operation == 'UPDATE'"):
        stage.submit("unreleased", 2)
        stage.gated("unreleased", 2)
        # No autoscaler can run a node that has no provider ID, so none has been annotated.
        catch_up(sandbox, timers=1)
        assert list(kept()) == ["r01-n01"]
        for name in (each["metadata"]["name"] for each in sandbox.list("Node")):
            sandbox.patch("Node", name, {"spec": {"providerID": f"example:///{name}"}})
        sandbox.wait_until(lambda: len(kept()) == 4, "the promised nodes to be protected")
        stage.submit("waiting")
        sandbox.create(pod("plain", labels={QUEUE: "team"}))
        status, _, error = run("uninstall", "--apply", "--kubeconfig", sandbox.kubeconfig)
        assert status == 2
        assert "`closeknit serve` still runs" in error
        assert sandbox.find("MutatingWebhookConfiguration", "closeknit")
        assert stage.serve.process.terminate() == 0
    sandbox.kubelet.finish_job("indexed")
    stage.gated("indexed", 1)
    sandbox.apply(each for each in installation() if each["kind"] in ("Deployment", "DaemonSet"))

    def uninstall(*flags):
        status, out, error = run("uninstall", "--kubeconfig", sandbox.kubeconfig, *flags)
        assert (status, error) == (0, ""), out
        return [(title, names) for title, *names in map(str.splitlines, out.split("\n\n"))]

    def under(sections, words):
        return [
            name.split("/")[-1] for title, names in sections if words in title for name in names
        ]

    assert under(uninstall(), "Would suspend") == ["unreleased"]
    assert sandbox.find("Deployment", "closeknit", "closeknit-system")
    assert not sandbox.get("Job", "unreleased")["spec"]["suspend"]

    Kueue(sandbox).hold_lease()
    assert not under(uninstall(), "Would suspend")
    Kueue(sandbox).hold_lease("")

    told = uninstall("--apply")
    assert under(told, "will keep the gate") == ["indexed", "running"]
    assert under(told, "will stay suspended") == ["unreleased", "waiting"]
    assert under(told, "will stay gated") == ["plain"]
    assert len(under(told, "ban on scaling down")) == 3
    assert kept() == {"r01-n01": {NO_SCALE_DOWN: "true"}}
    for kind in (
        "MutatingWebhookConfiguration",
        "ValidatingAdmissionPolicyBinding",
        "Deployment",
        "DaemonSet",
        "ServiceAccount",
    ):
        assert not sandbox.list(kind), kind
    assert sandbox.find("ClusterQueue", "team")
    assert uids(sandbox.pods("running")) == uids(running)
    sandbox.wait_running("indexed", 1)
    assert gates(sandbox.get("Pod", "plain")) == [GATE]
    for name in ("unreleased", "waiting"):
        left = sandbox.get("Job", name)
        assert left["spec"]["suspend"]
        assert not gates(left)

    # What it says can be done afterwards.
    stage.suspend("unreleased", False)
    sandbox.wait_running("unreleased", 2)
    stage.suspend("indexed")
    assert under(uninstall("--apply", "--release-waiting-pods"), "will keep the gate") == [
        "running"
    ]
    assert not gates(sandbox.get("Job", "indexed"))
    assert not gates(sandbox.get("Pod", "plain"))


def test_a_job_resumed_after_an_uninstall_runs_on_after_a_reinstall(stage, sandbox, run):
    stage.build(quota=0)
    stage.submit("train", 2)
    stage.waits("train")
    assert stage.serve.process.terminate() == 0
    assert run("uninstall", "--apply", "--kubeconfig", sandbox.kubeconfig)[0] == 0

    def resumed():
        with suppress(ApiError):  # Until the API server has forgotten the webhooks.
            return stage.suspend("train", False)

    sandbox.wait_until(resumed)
    pods = sandbox.wait_running("train", 2)
    stage.serve = sandbox.serve(kubeconfig=sandbox.kubeconfig)
    stage.until("train", "PodsReady")
    assert uids(sandbox.wait_running("train", 2)) == uids(pods)
    stage.forget_history()  # It runs over the quota on purpose.


def test_it_looks_only_where_the_controller_is(sandbox, run, monkeypatch):
    monkeypatch.setenv("CLOSEKNIT_NAMESPACE", "elsewhere")
    sandbox.apply(
        {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "elsewhere"}},
        manifest("coordination.k8s.io/v1", "Lease", namespace="elsewhere"),
    )
    assert "Lease elsewhere/closeknit" in run("uninstall", "--kubeconfig", sandbox.kubeconfig)[1]

    sandbox.install()
    status, _, error = run(
        "uninstall", "--apply", "-n", "other", "--kubeconfig", sandbox.kubeconfig
    )
    assert status == 2
    assert "is installed in closeknit-system" in error
    assert sandbox.find("ClusterRoleBinding", "closeknit")


def test_it_says_in_one_line_that_there_is_no_cluster(run, tmp_path):
    status, out, error = run("uninstall", "--kubeconfig", tmp_path / "none")
    assert (status, out, len(error.splitlines())) == (2, "", 1)
