"""What the suite makes of a cluster: GPU nodes in two racks, closeknit, a queue and jobs."""

from pathlib import Path

from closeknit.sandbox import Object, SandboxError, objects
from closeknit.sandbox.cluster import is_running
from harness.cluster import Cluster, is_ready, wait_until
from harness.programs import CHECKOUT

HOME = "closeknit-system"
JOBS = "closeknit-e2e"
"""The namespace of the suite's jobs."""
QUEUE = "team"
AGENT_LABEL = "closeknit.dev/agent"
CHART = CHECKOUT / "charts" / "closeknit"

_GROUPS = ("kueue.x-k8s.io", "closeknit.dev")
_OUR_NAMESPACES = (JOBS, HOME, "closeknit-verification")
_CONTROLLER_LABEL = "example.com/controller"
_SYSTEM_NAMESPACES = ("kube-system", "kube-public", "kube-node-lease", "local-path-storage")
_WORK = ("Pod", "Job", "CronJob", "Deployment", "StatefulSet", "DaemonSet")
_SLEEP = ["sh", "-c", "trap 'exit 143' TERM; sleep 3600 & wait"]


def objections(cluster: Cluster) -> list[str]:
    """What the cluster has that shows it not to be disposable. This only reads."""
    namespaces = (*_OUR_NAMESPACES, "kueue-system")
    found = [f"the namespace {name}" for name in namespaces if cluster.find("Namespace", name)]
    found += [f"the CRD {name}" for name in _our_crds(cluster)]
    for kind in _WORK:
        for meta in (each["metadata"] for each in cluster.list(kind)):
            if meta["namespace"] not in _SYSTEM_NAMESPACES:
                found.append(f"the {kind} {meta['namespace']}/{meta['name']}")
    for node in cluster.list("Node"):
        if int(node["status"].get("capacity", {}).get(objects.GPU, 0)):
            found.append(f"GPUs on the node {node['metadata']['name']}")
    return found


def _our_crds(cluster: Cluster) -> list[str]:
    crds = cluster.list("CustomResourceDefinition")
    return [each["metadata"]["name"] for each in crds if each["spec"]["group"] in _GROUPS]


def usable_nodes(cluster: Cluster) -> list[str]:
    """The names of the nodes that are ready and have no taint."""
    nodes = cluster.list("Node")
    return [
        each["metadata"]["name"]
        for each in nodes
        if is_ready(each) and not each["spec"].get("taints")
    ]


def node_of(pod: Object) -> str:
    name: str = pod["spec"]["nodeName"]
    return name


def lives(pods: list[Object]) -> set[tuple[str, str]]:
    """Each pod's and container's identity, which any restart or replacement changes."""
    return {
        (pod["metadata"]["uid"], status["containerID"])
        for pod in pods
        for status in pod["status"]["containerStatuses"]
    }


class Site:
    """The last four usable nodes, by name, get four GPUs each. Any others run the controller."""

    def __init__(self, cluster: Cluster, image: str) -> None:
        self.cluster = cluster
        self.image = image
        self._is_installed = False
        usable = usable_nodes(cluster)
        self.workers = usable[-4:]
        self._labels = {name: {_CONTROLLER_LABEL: "true"} for name in usable[:-4]}
        for number, name in enumerate(self.workers):
            self._labels[name] = {
                **objects.POOL,
                objects.BLOCK: "b1",
                objects.RACK: f"r{number // 2 + 1}",
            }

    def rack_of(self, node: str) -> str:
        return self._labels[node][objects.RACK]

    def mend_nodes(self) -> None:
        """Every node is brought up, uncordoned and labelled, and the workers get their GPUs."""
        cluster = self.cluster
        for machine in cluster.machines.values():
            machine.reconnect_kubelet()
            machine.power_on()
        for name, labels in self._labels.items():
            patch = {"metadata": {"labels": labels}, "spec": {"unschedulable": None}}
            cluster.patch("Node", name, patch)
        wait_until(lambda: self._labels.keys() <= set(usable_nodes(cluster)), "the nodes")
        # A kubelet that has just started has set them to zero.
        for name in self.workers:
            self._set_gpus(name, "4")

    def _set_gpus(self, name: str, count: str | None) -> None:
        status = {field: {objects.GPU: count} for field in ("capacity", "allocatable")}
        self.cluster.patch("Node", name, {"status": status}, subresource="status")

    def helm_install(self, chart: Path = CHART, image: str = "", *values: str) -> None:
        """Install or upgrade, as the docs say to, and wait for the new replicas."""
        settings = [f"--set=image={image or self.image}", *(f"--set={each}" for each in values)]
        if len(self._labels) > len(self.workers):
            settings.append(f'--set-json=nodeSelector={{"{_CONTROLLER_LABEL}": "true"}}')
        where = ("closeknit", chart, f"--namespace={HOME}", "--create-namespace")
        self.cluster.helm("upgrade", "--install", *where, *settings)
        self.cluster.kubectl(
            "rollout", "status", "deployment/closeknit", f"-n={HOME}", "--timeout=5m"
        )
        wait_until(lambda: len(self.replicas(ready=False)) == 2, "the old replicas to go")
        self._is_installed = True

    def replicas(self, ready: bool = True) -> list[Object]:
        pods = self.cluster.list("Pod", HOME, labels="app.kubernetes.io/name=closeknit")
        return [pod for pod in pods if is_ready(pod) or not ready]

    def leader(self) -> Object | None:
        """The pod that holds the lease."""
        holder = self.cluster.get("Lease", "closeknit", HOME)["spec"].get("holderIdentity", "")
        pods = self.replicas(ready=False)
        return next((pod for pod in pods if holder.startswith(pod["metadata"]["name"])), None)

    def ensure_installed(self) -> None:
        if not (self._is_installed and self.cluster.find("Deployment", "closeknit", HOME)):
            self.uninstall()
            self.helm_install()
        wait_until(lambda: len(self.replicas()) == 2, "both replicas")

    def uninstall(self) -> None:
        """Leave nothing of closeknit's: no CRD or namespace either."""
        cluster = self.cluster
        if cluster.find("Namespace", HOME):
            cluster.closeknit("uninstall", "--apply")
            cluster.helm(
                "uninstall",
                "closeknit",
                f"--namespace={HOME}",
                "--ignore-not-found",
                "--wait=hookOnly",
            )
        if crds := _our_crds(cluster):
            cluster.kubectl("delete", "crd", *crds)
        cluster.kubectl("delete", "namespace", "--ignore-not-found", *_OUR_NAMESPACES)
        self._is_installed = False

    def give_back(self) -> None:
        """Undo all that the suite did to a cluster that it was lent."""
        self.uninstall()
        for name, labels in self._labels.items():
            self.cluster.patch("Node", name, {"metadata": {"labels": dict.fromkeys(labels)}})
        for name in self.workers:
            self._set_gpus(name, None)

    def make_queue(self, gpus: int) -> None:
        """One queue, in which a job may preempt those of lower priority."""
        namespace = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": JOBS}}
        preemption = {"withinClusterQueue": "LowerPriority"}
        queue, local_queue = objects.queue(QUEUE, gpus, preemption=preemption)
        local_queue["metadata"]["namespace"] = JOBS
        urgent = objects.kueue("WorkloadPriorityClass", "urgent", value=100)
        self.cluster.apply(namespace, objects.fabric(), queue, local_queue, urgent)

    def job(self, name: str, pods: int = 2, gpus: int = 1, **options: str) -> Object:
        """A queued Job whose pods sleep. The options are those of the sandbox's `objects.job`."""
        job = objects.job(name, pods, queue=QUEUE, gpus=gpus, **options)  # type: ignore[arg-type]
        job["metadata"]["namespace"] = JOBS
        job["spec"]["template"]["spec"]["containers"][0] |= {"image": self.image, "command": _SLEEP}
        return job

    def run(self, job: Object) -> list[Object]:
        self.cluster.create(job)
        return self.wait_running(job["metadata"]["name"])

    def pods(self, job: str) -> list[Object]:
        return self.cluster.pods(job, JOBS)

    def wait_running(self, job: str, avoiding: tuple[str, ...] = ()) -> list[Object]:
        """The Job's running pods by rank, once all of them run on nodes other than those."""
        count = self.cluster.get("Job", job, JOBS)["spec"]["parallelism"]

        def running() -> list[Object] | None:
            pods = [
                pod for pod in self.pods(job) if is_running(pod) and node_of(pod) not in avoiding
            ]
            return pods if len(pods) == count else None

        return sorted(wait_until(running, f"{job} to run"), key=lambda pod: pod["metadata"]["name"])

    def workload(self, job: str) -> Object:
        """The Job's Workload, or an empty dict."""
        uid = self.cluster.get("Job", job, JOBS)["metadata"]["uid"]
        for workload in self.cluster.list("Workload", JOBS):
            if any(each["uid"] == uid for each in workload["metadata"].get("ownerReferences", ())):
                return workload
        return {}

    def events(self, job: str) -> list[str]:
        """The reasons of the events on a Job."""
        about = "involvedObject.uid=" + self.cluster.get("Job", job, JOBS)["metadata"]["uid"]
        return [each["reason"] for each in self.cluster.list("Event", JOBS, fields=about)]

    def clear_jobs(self) -> None:
        cluster = self.cluster
        cluster.delete_all("Job", JOBS)
        if cluster.find("CustomResourceDefinition", "schedulerpolicies.closeknit.dev"):
            cluster.delete_all("SchedulerPolicy")
        wait_until(lambda: not cluster.list("Pod", JOBS), "the jobs' pods to go")

    def report(self) -> str:
        """What a reader needs to find out why a test failed."""
        commands = [
            ("get", "nodes,pods,jobs", "--all-namespaces", "--output=wide"),
            ("get", "events", "--all-namespaces", "--sort-by=.metadata.creationTimestamp"),
            ("get", "workloads", "--all-namespaces", "--output=yaml"),
            *(
                (
                    "logs",
                    pod["metadata"]["name"],
                    f"-n={HOME}",
                    "--tail=100",
                    "--request-timeout=10s",
                )
                for pod in self.cluster.list("Pod", HOME)
            ),
        ]
        sections = []
        for command in commands:
            try:
                sections.append(f"$ kubectl {' '.join(command)}\n{self.cluster.kubectl(*command)}")
            except SandboxError as error:
                sections.append(str(error))
        return "\n".join(sections)
