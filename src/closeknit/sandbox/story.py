"""The demo's story. It says what it submits; every outcome is read back from the cluster."""

import json
import random
from collections.abc import Sequence
from functools import partial
from typing import Any, TypeVar

from closeknit.model.text import plural
from closeknit.sandbox import objects
from closeknit.sandbox.client import Object
from closeknit.sandbox.objects import RACK
from closeknit.sandbox.stage import EXPERIMENT, Stage

T = TypeVar("T")

FIRST_RACKS = range(1, 5)
HALL = range(1, 25)
RESEARCH, PRODUCTION = "research", "production"

training = partial(objects.job, retries=6)
"""A Job of many pods, which has retries enough to outlive a node failure."""

_DEFRAGMENTATION = objects.policy(defragmentation={"enabled": True, "after": "0s"})


def set_up(stage: Stage) -> None:
    stage.sandbox.create_all(objects.racks(FIRST_RACKS))
    stage.sandbox.apply(
        objects.fabric(),
        objects.queue(RESEARCH, gpus=1216),
        objects.queue(PRODUCTION, gpus=512),
        objects.kueue("WorkloadPriorityClass", "high", value=1000),
    )


def play(stage: Stage) -> None:
    version = stage.sandbox.connection.request("GET", "/version")["gitVersion"].partition("-")[0]
    stage.say(
        f"closeknit is running on a real Kubernetes {version} control plane on this machine. "
        "The Jobs are real; the nodes and their GPUs are stand-ins.",
        indent="",
    )
    _whole_in_a_rack(stage)
    _even_slices(stage)
    _a_wait_and_its_reason(stage)
    _a_fragmented_cluster(stage)
    _the_cost_first(stage)
    _a_swap(stage)


def churned(nodes: Sequence[T]) -> tuple[list[T], list[T]]:
    """A random 70% of the nodes, and the rest. The same every time."""
    chosen = set(random.Random(0).sample(range(len(nodes)), round(0.7 * len(nodes))))
    busy = [node for index, node in enumerate(nodes) if index in chosen]
    return busy, [node for index, node in enumerate(nodes) if index not in chosen]


def _start_experiments(stage: Stage, count: int) -> None:
    names = (f"{EXPERIMENT}{number}" for number in range(1, count + 1))
    with stage.busy("Submitting the experiments"):
        stage.sandbox.create_all(objects.job(name, queue=RESEARCH) for name in names)
    stage.wait_for_pods(count, "Starting the experiments")


def _whole_in_a_rack(stage: Stage) -> None:
    stage.heading("1. A job lands whole in one rack")
    stage.say(
        "Four NVL72 racks, each of 18 nodes with 4 GPUs; one character is one node. Three 4-GPU "
        "experiments arrive, then finetune, which requires its 64 GPUs in one rack."
    )
    _start_experiments(stage, 3)
    stage.sandbox.create(training("finetune", 16, queue=RESEARCH, required=RACK))
    stage.say(f"finetune runs on {stage.wait_placed('finetune', 16)}.")
    stage.draw()


def _even_slices(stage: Stage) -> None:
    stage.heading("2. A job larger than a rack is cut evenly")
    stage.say("pretrain asks for 128 GPUs, in slices of 16 nodes to a rack.")
    stage.sandbox.create(training("pretrain", 32, queue=PRODUCTION, slices=(RACK, 16)))
    stage.say(f"pretrain runs on {stage.wait_placed('pretrain', 32)}.")
    stage.draw()


def _a_wait_and_its_reason(stage: Stage) -> None:
    stage.heading("3. A job waits, says why, and then starts")
    stage.say("distill requires 64 GPUs in one rack. It waits, and its Workload says:")
    stage.sandbox.create(training("distill", 16, queue=RESEARCH, required=RACK))
    stage.quote(stage.wait_refused("distill"))
    stage.pause()
    stage.sandbox.kubelet.finish_job(f"{EXPERIMENT}1")
    stage.say(f"One experiment finishes, and distill runs on {stage.wait_placed('distill', 16)}.")
    stage.draw()


def _a_fragmented_cluster(stage: Stage) -> None:
    sandbox = stage.sandbox
    stage.heading("4. Small jobs everywhere starve a big one")
    busy, idle = churned(objects.racks(HALL))
    stage.say(
        f"The hall is now {len(HALL)} racks. {len(busy)} experiments, all within their quota, hold "
        "70% of its nodes, picked at random as if by weeks of coming and going."
    )
    with stage.busy("Building the hall"):
        sandbox.delete_all("Job")
        sandbox.wait_until(lambda: not sandbox.list("Pod"), "the first jobs to go")
        sandbox.delete_all("Node")
        # closeknit would pack them tightly, so the idle nodes join once they run.
        sandbox.create_all(busy)
    _start_experiments(stage, len(busy))
    sandbox.create_all(idle)
    stage.draw()
    stage.console.print()
    stage.say(
        "Production submits frontier: 512 GPUs at high priority, as eight racks of 16 nodes. "
        "No quota rule can displace a job that is within its quota, so it waits:"
    )
    sandbox.create(
        training("frontier", 128, queue=PRODUCTION, priority_class="high", slices=(RACK, 16))
    )
    stage.quote(stage.wait_refused("frontier"))
    stage.pause()


def _the_cost_first(stage: Stage) -> None:
    sandbox = stage.sandbox
    stage.heading("5. Defragmentation starts it, and shows the cost first")
    stage.say("Before the policy is applied, `closeknit plan` previews it on the live cluster:")
    with stage.busy("Planning"):
        preview = _preview(stage, "frontier")
    victims = preview["victims"]
    stage.quote(preview["message"])
    stage.say(
        f"So it would evict {plural(len(victims), 'job')}, of which "
        f"{sum(each['restartsAtOnce'] for each in victims)} can start again elsewhere at once."
    )
    stage.pause()
    before = {pod["metadata"]["uid"] for pod in stage.running_pods()}
    sandbox.create(_DEFRAGMENTATION)
    stage.wait_for_pods(len(before) + 128, "Applying the policy")
    stage.say(f"The policy is applied, and frontier runs on {stage.wait_placed('frontier', 128)}.")
    moved = before - {pod["metadata"]["uid"] for pod in stage.running_pods()}
    stage.say(f"{plural(len(moved), 'experiment')} made way, and all run again on other nodes.")
    stage.draw()


def _a_swap(stage: Stage) -> None:
    sandbox = stage.sandbox
    stage.heading("6. A node fails, and only its rank moves")
    before = {pod["metadata"]["uid"]: pod["spec"]["nodeName"] for pod in sandbox.pods("frontier")}
    failed = min(before.values())
    stage.say(f"Node {failed}, one of frontier's {len(before)}, is marked out of service.")
    taint = {"key": "node.kubernetes.io/out-of-service", "effect": "NoSchedule"}
    sandbox.patch("Node", failed, {"spec": {"unschedulable": True, "taints": [taint]}})

    def swaps() -> Any:
        return stage.workloads("frontier")[0]["status"]["closeknit"].get("swaps")

    stage.quote(sandbox.wait_until(swaps, "the swap")[0]["message"])
    sandbox.wait_until(
        lambda: not sandbox.list("Pod", fields=f"spec.nodeName={failed}"), "the old pod to go"
    )
    after = {pod["metadata"]["uid"] for pod in sandbox.wait_running("frontier", len(before))}
    stage.say(
        f"frontier is whole again, and {len(after & before.keys())} of its pods never stopped."
    )
    stage.draw()


def _preview(stage: Stage, job: str) -> Object:
    sandbox = stage.sandbox
    command = ("plan", "-", "--kubeconfig", sandbox.kubeconfig, "-o", "json")
    plan = json.loads(sandbox.closeknit(*command, stdin=json.dumps(_DEFRAGMENTATION)))
    entry: Object = next(each for each in plan["workloads"] if each["name"] == job)
    return entry
