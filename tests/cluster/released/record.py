"""Has the release's `serve` bring a gang to each phase, and saves the cluster as it then is."""

import json
import subprocess
import tempfile
from contextlib import ExitStack
from pathlib import Path

from kueue_double import pod, strict_workloads
from stagehand import PREEMPTS, Stage, condition, job, on_rack
from test_hot_swap import break_node, swapped, unhealthy
from tripwire import refusing

import released
from closeknit.apis import kinds
from closeknit.apis.codec import decode
from closeknit.sandbox import Sandbox, objects
from closeknit.sandbox.cluster import is_running
from closeknit.sandbox.objects import RACK

NODES_IN_RACK = {1: 2, 2: 2, 3: 2, 4: 3, 5: 1, 6: 1, 7: 1, 8: 1, 9: 1, 10: 2}
CENTURY = "876000h"
"""So that no deadline depends on the day on which the files are opened."""
KINDS = (
    *("Node", "Topology", "ResourceFlavor", "ClusterQueue", "LocalQueue", "WorkloadPriorityClass"),
    *("SchedulerPolicy", "Job", "Pod", "Workload"),
)
CUT_SHORT = """
object.kind == 'Job' ? object.metadata.name == 'unresumed' && !object.spec.suspend :
object.kind == 'Pod' ? object.metadata.name.startsWith('releasing-')
    && !has(object.spec.schedulingGates) :
object.metadata.name.startsWith('job-victim-') && !has(object.status.admission)
"""


def notes(stage, name):
    workload = stage.workload(name)
    return workload and decode(kinds.WORKLOAD, workload).status.closeknit


def policy(start=CENTURY):
    timeouts = dict.fromkeys(("release", "backoff", "repair"), CENTURY) | {"start": start}
    return objects.policy(timeouts=timeouts, reservation={"after": "0s"})


def settle_some(stage, sandbox):
    """Gangs that stay as they are with no help."""
    with sandbox.kubelet.hold_start():
        sandbox.apply(policy(start="1s"))
        stage.submit("backing-off", node_selector=on_rack(5))
        stage.waits("backing-off", saying="tried again at")
        sandbox.apply(policy())
    stage.run("finished", node_selector=on_rack(5))
    sandbox.kubelet.finish_job("finished")
    stage.until("finished", "Finished")
    stage.run("deactivated", node_selector=on_rack(5))
    name = stage.workload("deactivated")["metadata"]["name"]
    sandbox.patch("Workload", name, {"spec": {"active": False}})
    stage.waits("deactivated", "Suspended")

    stage.run("running", 2, queue="full", required=RACK, node_selector=on_rack(1))
    stage.submit("waiting", queue="full", node_selector=on_rack(1))
    stage.waits("waiting", "WaitingForQuota")
    stage.run("small", node_selector=on_rack(2))
    stage.submit("held", 2, queue="large", required=RACK, node_selector=on_rack(2))
    sandbox.wait_until(lambda: (found := notes(stage, "held")) and found.hold, "a hold")

    stage.run("stalled", 2, required=RACK, node_selector=on_rack(3))
    break_node(sandbox, "r03-n01")
    sandbox.wait_until(lambda: unhealthy(stage, "stalled"), "a stall")
    pods = stage.run("swapped", 2, required=RACK, node_selector=on_rack(4))
    break_node(sandbox, "r04-n01")
    swapped(stage, "swapped", pods, "r04-n01")
    stage.until("swapped", "PodsReady")

    for member in (pod(f"group-{index}", "group") for index in range(2)):
        member["spec"]["nodeSelector"] = on_rack(10)
        sandbox.create(member)
    sandbox.wait_until(lambda: sum(map(is_running, sandbox.list("Pod", labels="app=group"))) == 2)


def interrupt_others(stage, sandbox, stack):
    """Gangs that are kept in the middle of a step."""
    gated = job("gated", node_selector=on_rack(5))
    gated["spec"]["template"]["spec"]["schedulingGates"] = [{"name": "example.com/data"}]
    sandbox.create(gated)
    stage.gated("gated", 1)

    stage.run("stopping", priority_class="low", node_selector=on_rack(6))
    stack.enter_context(sandbox.kubelet.hold_exit(job="stopping"))
    stage.submit("successor", priority_class="high", node_selector=on_rack(6))
    stage.gated("successor", 1)
    sandbox.wait_until(lambda: not any(map(is_running, sandbox.pods("stopping"))))

    stage.run("victim", priority_class="low", node_selector=on_rack(7))
    stack.enter_context(refusing(sandbox, "jobs pods workloads/status", CUT_SHORT))
    stage.submit("unresumed", node_selector=on_rack(8))
    stage.until("unresumed", "Admitted")
    stage.submit("releasing", node_selector=on_rack(9))
    sandbox.wait_until(lambda: (found := notes(stage, "releasing")) and found.released_at)
    stage.submit("preemptor", priority_class="high", node_selector=on_rack(7))
    sandbox.wait_until(lambda: (found := notes(stage, "preemptor")) and found.intent, "an intent")
    assert not condition(stage.workload("victim"), "Evicted")


def save(sandbox, path):
    """One object on each line. Only on Workloads does it matter who owns which field."""
    with path.open("w") as file:
        for kind in KINDS:
            for each in sandbox.list(kind):
                each = {"apiVersion": sandbox.resource(kind).api_version, "kind": kind} | each
                del each["metadata"]["resourceVersion"]
                if kind != "Workload":
                    each["metadata"].pop("managedFields", None)
                print(json.dumps(each, separators=(",", ":")), file=file)


def record(command, packed):
    def release(*arguments):
        return subprocess.run([*command, *arguments], stdout=subprocess.PIPE, check=True).stdout

    with Sandbox() as sandbox, ExitStack() as stack:
        sandbox.apply(release("manifests", "--crds").decode())
        sandbox.has_crds = True
        if packed:
            stack.enter_context(strict_workloads(sandbox))
        stage = Stage(sandbox)
        for rack, count in NODES_IN_RACK.items():
            stage.add_nodes(objects.racks([rack], count))
        queues = objects.queue("full", 8) + objects.queue("large", 8)
        stage.build(queues, racks=0, quota=100, start=False, preemption=PREEMPTS)
        released.serve(stage, command)
        settle_some(stage, sandbox)
        interrupt_others(stage, sandbox, stack)
        stage.serve.kill()
        for marker in sandbox.list("Workload", labels="kueue.x-k8s.io/job-uid=none"):
            sandbox.delete("Workload", marker["metadata"]["name"])
        save(sandbox, released.FOLDER / ("packed.jsonl" if packed else "cluster.jsonl"))
        if not packed:
            path = released.FOLDER / "snapshot.json"
            path.write_bytes(release("snapshot", f"--kubeconfig={sandbox.kubeconfig}"))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        old = released.unpack(Path(folder))
        record(old, packed=False)
        record(old, packed=True)
