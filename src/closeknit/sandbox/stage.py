"""Reads the demo's cluster, and prints its narration and its racks."""

import textwrap
import time
from collections import Counter

from rich.console import Console
from rich.status import Status
from rich.text import Text

from closeknit.apis import kinds
from closeknit.apis.codec import decode
from closeknit.convert.objects.requests import pod_requests
from closeknit.convert.workloads.nodes_and_pods import to_node
from closeknit.model import BoundPod
from closeknit.model.text import listing
from closeknit.sandbox.client import JOB_NAME_LABEL, Object
from closeknit.sandbox.cluster import Sandbox
from closeknit.sandbox.objects import BLOCK, RACK
from closeknit.views.racks import draw_racks
from closeknit.views.text import plain

EXPERIMENT = "experiment-"
"""Jobs whose names start so are drawn as one."""

_LETTERS = {
    "experiments": "E",
    "finetune": "F",
    "pretrain": "P",
    "distill": "D",
    "frontier": "B",
    "mine": "M",
}
_READING_TIME = 2.0
_TIMEOUT = 300.0
_REST_PER_POD = 0.002
"""Listing hundreds of pods without a rest would slow the very thing that is awaited."""
_WIDEST = 100


class Stage:
    """The demo's terminal output, and its waits for the cluster."""

    def __init__(self, sandbox: Sandbox, console: Console) -> None:
        self.sandbox = sandbox
        self.console = console
        self._width = min(console.width, _WIDEST)

    def heading(self, title: str) -> None:
        self.console.print(Text(f"\n{title}", "bold"))

    def say(self, words: str, indent: str = "  ") -> None:
        lines = textwrap.wrap(
            plain(words),
            self._width,
            initial_indent=indent,
            subsequent_indent=indent,
            break_on_hyphens=False,
        )
        self.console.print(Text("\n".join(lines)))

    def quote(self, words: str) -> None:
        """Something that closeknit itself wrote."""
        self.say(words, indent="  | ")

    def pause(self) -> None:
        if self.console.is_terminal:
            time.sleep(_READING_TIME)

    def busy(self, doing: str) -> Status:
        return self.console.status(Text(doing), spinner="line", refresh_per_second=5)

    def drawing(self) -> Text:
        """The racks, with the pods that are running on them now."""
        nodes = [to_node(decode(kinds.NODE, obj)) for obj in self.sandbox.list("Node")]
        pods = map(_to_bound_pod, self.running_pods())
        return draw_racks(nodes, pods, (BLOCK, RACK), width=self._width - 2, letters=_LETTERS)

    def draw(self) -> None:
        self.show(self.drawing())
        self.pause()

    def show(self, drawing: Text) -> None:
        self.console.print()
        for line in drawing.split():
            self.console.print(Text.assemble("  ", line))

    def running_pods(self) -> list[Object]:
        return self.sandbox.list("Pod", fields="status.phase=Running")

    def wait_for_pods(self, count: int, doing: str) -> None:
        """Until the whole cluster runs that many."""

        def reached() -> bool:
            running = len(self.running_pods())
            status.update(Text(f"{doing}: {running} of {count} pods are running"))
            if running != count:
                time.sleep(count * _REST_PER_POD)
            return running == count

        with self.busy(doing) as status:
            self.sandbox.wait_until(reached, f"{count} running pods", _TIMEOUT)

    def wait_placed(self, job: str, pods: int) -> str:
        """Once the job runs: how many of its pods each rack holds, in words."""
        running = self.sandbox.wait_running(job, pods)
        nodes = {node["metadata"]["name"]: node["metadata"] for node in self.sandbox.list("Node")}
        counts = Counter(nodes[pod["spec"]["nodeName"]]["labels"][RACK] for pod in running)
        racks = sorted(counts)
        split = " + ".join(str(counts[rack]) for rack in racks)
        if len(racks) > 2 and len(sizes := set(counts.values())) == 1:
            split = f"{len(racks)} x {sizes.pop()}"
        return f"{split} nodes in {listing(racks, most=len(racks))}"

    def workloads(self, job: str) -> list[Object]:
        uid = self.sandbox.get("Job", job)["metadata"]["uid"]
        return self.sandbox.list("Workload", labels=f"kueue.x-k8s.io/job-uid={uid}")

    def wait_refused(self, job: str) -> str:
        """Once the controller has judged the job: the reason on its Workload."""

        def reason() -> str | None:
            for workload in self.workloads(job):
                for condition in workload.get("status", {}).get("conditions", ()):
                    if (condition["type"], condition["status"]) == ("QuotaReserved", "False"):
                        return f"{condition['reason']}: {condition['message']}"
            return None

        return self.sandbox.wait_until(reason, f"the reason why {job} waits")


def _to_bound_pod(obj: Object) -> BoundPod:
    pod = decode(kinds.POD, obj)
    job = pod.metadata.labels.get(JOB_NAME_LABEL)
    gang = "experiments" if job and job.startswith(EXPERIMENT) else job
    return BoundPod(pod.metadata.key, pod.spec.node_name, pod_requests(pod), gang)
