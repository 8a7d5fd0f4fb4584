"""`closeknit migrate` on a real API server, against a stand-in for Kueue's installation."""

import json

import pytest
from confined import ACCOUNT, REFUSED
from kueue_double import Kueue
from kueue_installation import DEPLOYMENT, HOOKS, QUEUES, install_kueue, playing_the_pods
from stagehand import PREEMPTS, Stage, job, uids

from closeknit.kube import Client
from closeknit.sandbox import ApiError, Sandbox, objects

OLD_QUEUES = "/apis/kueue.x-k8s.io/v1beta1/clusterqueues"


@pytest.fixture
def stage(binaries):
    with Sandbox() as sandbox:
        made = Stage(sandbox)
        sandbox.delete("CustomResourceDefinition", "schedulerpolicies.closeknit.dev")
        yield made
        print(log := made.serve.process.output() if made.serve else "")
        # Outside a cluster, serve tries to make the admission policies itself.
        lines = [line for line in log.splitlines() if "validatingadmissionpolicies" not in line]
        assert REFUSED not in "".join(lines).replace('\\"', '"')


def is_queued_or_refused(sandbox, **options):
    path = sandbox.resource("Job").path("default") + "?dryRun=All"
    try:
        return sandbox.connection.request("POST", path, job("slip", **options))["spec"]["suspend"]
    except ApiError as error:
        return "failed calling webhook" in str(error)


def test_there_and_back_interrupted_at_each_change_of_replicas_or_webhooks(stage, run, monkeypatch):
    sandbox, kueue = stage.sandbox, Kueue(stage.sandbox)
    idle = objects.queue("idle", 4, concurrentAdmissionPolicy={"migration": {"mode": "Any"}})
    stage.build(
        objects.kueue("ResourceFlavor", "plain"), idle, nodes=2, start=False, preemption=PREEMPTS
    )
    running = uids(kueue.run("running", ["r01-n01"]))
    kueue.run("short", ["r01-n02"])
    kueue.queue("waiting")
    kueue.queue("urgent")
    sandbox.patch("Workload", "by-kueue-urgent", {"spec": {"priority": 100}})
    install_kueue(sandbox)
    hooks, conversion = sandbox.get(*HOOKS)["webhooks"], sandbox.get(*QUEUES)["spec"]["conversion"]
    request, writes = Client.request, set()

    async def interrupted(client, method, path, body=None, **options):
        answer = await request(client, method, path, body, **options)
        if method != "GET" and (method, path) not in writes:
            writes.add((method, path))
            if path.endswith("/scale") or "webhookconfigurations" in path:
                raise KeyboardInterrupt
        return answer

    def migrate(*flags):
        status, out, _ = run("migrate", "--kubeconfig", sandbox.kubeconfig, "-o", "json", *flags)
        return status, json.loads(out or "{}")

    def move(*flags):
        writes.clear()
        interruptions = 0
        while (outcome := migrate("--apply", "--timeout=30s", *flags))[0] == 130:
            interruptions += 1
            assert is_queued_or_refused(sandbox) and is_queued_or_refused(sandbox, queue="")
            if flags and interruptions == 1:
                assert "install" in [each["step"] for each in migrate()[1]["changes"]]
        assert outcome[0] == 0 and interruptions == 4, outcome
        assert migrate(*flags)[1]["changes"] == []
        assert uids(sandbox.wait_running("running", 1)) == running

    monkeypatch.setattr(Client, "request", interrupted)
    with playing_the_pods(stage):
        status, report = migrate("--apply")
        assert (status, report["applied"], writes) == (1, False, set())
        queue, victim = report["blockers"]
        assert "idle would admit nothing" in queue and "runs, and would be evicted" in victim
        assert any(text.startswith("Helm manages Deployment") for text in report["warnings"])
        sandbox.delete("ClusterQueue", "idle")
        sandbox.delete("Job", "urgent")
        sandbox.delete("Workload", "by-kueue-urgent")  # The garbage collector may lag.
        status, told, _ = run("migrate", "--kubeconfig", sandbox.kubeconfig)
        assert (status, writes) == (0, set()) and "ResourceFlavor plain" in told, told

        move()
        assert not sandbox.find(*HOOKS) and not sandbox.list("DaemonSet", "closeknit-system")
        assert sandbox.get(*QUEUES)["status"]["storedVersions"] == ["v1beta2"]
        marked = [f for f in sandbox.list("ResourceFlavor") if "annotations" in f["metadata"]]
        assert [each["metadata"]["name"] for each in marked] == ["plain"]
        sandbox.kubelet.finish_job("short")
        sandbox.wait_running("waiting", 1)
        (noted,) = sandbox.get("Workload", "by-kueue-waiting")["status"]["closeknit"]["requests"]
        assert noted["requests"] == {objects.GPU: "4"}
        assert stage.submit("unlabelled", queue="")["spec"]["suspend"]
        stage.waits("unlabelled", saying="names no LocalQueue")
        check_v1beta1(sandbox, stage.serve)

        move("--back")
    assert sandbox.get(*DEPLOYMENT)["spec"]["replicas"] == 2
    assert sandbox.get(*HOOKS)["webhooks"] == hooks
    assert sandbox.get(*QUEUES)["spec"]["conversion"] == conversion
    assert not sandbox.get("ResourceFlavor", "plain")["metadata"].get("annotations")
    assert not sandbox.list("ValidatingAdmissionPolicy") and not sandbox.find(
        "Deployment", *ACCOUNT
    )


def check_v1beta1(sandbox, serve):
    queue = objects.queue("old", 4, cohort="all", flavorFungibility={"whenCanBorrow": "Borrow"})[0]
    queue["apiVersion"] = "kueue.x-k8s.io/v1beta1"

    def is_converted():
        try:
            return sandbox.connection.request("POST", f"{OLD_QUEUES}?dryRun=All", queue)
        except ApiError:
            return False

    sandbox.wait_until(is_converted, "closeknit to convert")
    sandbox.kubectl("apply", "-f", "-", stdin=json.dumps(queue))
    assert sandbox.connection.request("GET", f"{OLD_QUEUES}/old")["spec"]["cohort"] == "all"
    serve.pause()
    spec = sandbox.get("ClusterQueue", "old")["spec"]
    assert len(sandbox.list("ClusterQueue")) == 2
    serve.resume()
    assert (spec["cohortName"], "cohort" in spec) == ("all", False)
    assert spec["flavorFungibility"]["whenCanBorrow"] == "MayStopSearch"
