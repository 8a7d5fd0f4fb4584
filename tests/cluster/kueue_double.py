"""Objects as Kueue leaves them, and a Workload CRD that is as strict as its own."""

import copy
from contextlib import contextmanager
from datetime import UTC, datetime

from stagehand import GATE, INDEX, job

from closeknit.sandbox import ApiError, objects
from closeknit.sandbox.objects import FLAVOR, GPU

K = "kueue.x-k8s.io/"
IN_USE = f"{K}resource-in-use"
HOSTNAME = "kubernetes.io/hostname"
NOTES = "closeknit.dev/Notes"
TEAM = {f"{K}queue-name": "team"}
# A Kueue that has just started may count no GPUs on the nodes of pods that give only limits.
_ASKS = {"limits": {GPU: "4"}, "requests": {GPU: "4"}}
CONTAINERS = [
    {
        "name": "main",
        "image": "trainer",
        "env": [{"name": "RATE", "value": "3"}],
        "resources": _ASKS,
    }
]

_CRD = "CustomResourceDefinition", "workloads.kueue.x-k8s.io"
_ANYTHING = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
_TEXT = {"type": "string"}
_HOLDS = "has({0}.status) && has({0}.status.admission)"


def _list(key, most, required=(), **fields):
    item = {"type": "object", "required": [key, *required], "properties": {key: _TEXT, **fields}}
    keyed = {"x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": [key]}
    return {"type": "array", "maxItems": most, "items": item, **keyed}


def _strict(schema):
    texts = {"status": _TEXT, "reason": _TEXT, "lastTransitionTime": _TEXT}
    texts["message"] = {"type": "string", "maxLength": 32768}
    parts = dict.fromkeys(("flavors", "resourceUsage", "topologyAssignment"), _ANYTHING)
    parts["delayedTopologyRequest"] = _TEXT
    admission = {
        "clusterQueue": {"type": "string", "minLength": 1},
        "podSetAssignments": _list("name", 18, count={"type": "integer"}, **parts),
    }
    verdict = dict.fromkeys(("state", "message", "lastTransitionTime"), _TEXT)
    verdict |= {name: {"type": "integer"} for name in ("requeueAfterSeconds", "retryCount")}
    verdict["podSetUpdates"] = {"type": "array", "items": _ANYTHING}
    status = {
        "conditions": _list("type", 16, texts, observedGeneration={"type": "integer"}, **texts),
        "admission": {"type": "object", "properties": admission},
        "admissionChecks": _list("name", 8, **verdict),
        "reclaimablePods": _list("name", 18, count={"type": "integer"}),
        "unhealthyNodes": _list("name", 8),
        "requeueState": _ANYTHING,
        "accumulatedPastExecutionTimeSeconds": {"type": "integer"},
    }
    old, new = _HOLDS.format("oldSelf"), _HOLDS.format("self")
    rules = [
        f"!({old} && {new}) || self.spec.queueName == oldSelf.spec.queueName",
        f"!({new}) || size(self.status.admission.podSetAssignments) == size(self.spec.podSets)",
        "!has(self.spec.priorityClassRef) || has(self.spec.priority)",
    ]
    schema = copy.deepcopy(schema)
    del schema["x-kubernetes-preserve-unknown-fields"]
    schema["properties"]["spec"]["properties"]["queueName"] |= {"maxLength": 253, "default": ""}
    schema["properties"]["status"] = {"type": "object", "properties": status}
    return schema | {"x-kubernetes-validations": [{"rule": rule} for rule in rules]}


@contextmanager
def strict_workloads(sandbox):
    sandbox.install_crds()
    (version,) = sandbox.get(*_CRD)["spec"]["versions"]
    probe = workload(job("probe"), "probe")
    del probe["metadata"]["ownerReferences"], probe["spec"]["priority"]
    probe["spec"]["priorityClassRef"] = {"group": "g", "kind": "k", "name": "n"}
    path = sandbox.resource("Workload").path("default") + "?dryRun=All"

    def is_strict():
        try:
            return not sandbox.connection.request("POST", path, probe)
        except ApiError as error:
            return error.status == 422

    def use(schema, strict):
        changed = version | {"schema": {"openAPIV3Schema": schema}}
        sandbox.patch(*_CRD, {"spec": {"versions": [changed]}})
        sandbox.wait_until(lambda: is_strict() == strict, "the schema to take effect")

    schema = version["schema"]["openAPIV3Schema"]
    use(_strict(schema), True)
    try:
        yield
    finally:
        use(schema, False)


def pod(name, group=None):
    meta = {"name": name, "labels": TEAM | {"app": group or name}}
    if group:
        meta["labels"][f"{K}pod-group-name"] = group
        meta["annotations"] = {f"{K}pod-group-total-count": "2"}
    spec = {"containers": CONTAINERS, "restartPolicy": "Never"}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": meta, "spec": spec}


def server(kind):
    app = {"app": kind.lower()}
    template = {"metadata": {"labels": app}, "spec": {"containers": CONTAINERS}}
    spec = {"replicas": 1, "selector": {"matchLabels": app}, "template": template}
    meta = {"name": kind.lower(), "labels": TEAM}
    return {"apiVersion": "apps/v1", "kind": kind, "metadata": meta, "spec": spec}


def workload(owner, name):
    meta, template = owner["metadata"], owner["spec"]["template"]
    reference = {"apiVersion": "batch/v1", "kind": "Job", "controller": True}
    reference |= {"name": meta["name"], "uid": meta.get("uid")}
    pod_set = {"name": "main", "count": owner["spec"]["parallelism"], "template": template}
    pod_set["topologyRequest"] = {"podIndexLabel": INDEX}
    spec = {"podSets": [pod_set], "queueName": meta["labels"][f"{K}queue-name"], "priority": 0}
    made = objects.kueue("Workload", name, spec=spec)
    made["metadata"] |= {"ownerReferences": [reference], "finalizers": [IN_USE]}
    made["metadata"]["labels"] = {f"{K}job-uid": meta.get("uid", "")}
    return made


def conditions(**states):
    """Each is a status and a reason."""
    now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    return [
        {"type": t, "status": s, "reason": r, "message": f"Kueue: {r}", "lastTransitionTime": now}
        for t, (s, r) in states.items()
    ]


def admission(nodes, *, topology=True, queue="team"):
    assignment = {"name": "main", "count": len(nodes), "flavors": {GPU: FLAVOR}}
    assignment["resourceUsage"] = {GPU: str(4 * len(nodes))}
    if topology:
        part = {"domainCount": len(nodes), "podCounts": {"universal": 1}}
        part["valuesPerLevel"] = [{"individual": {"roots": sorted(nodes)}}]
        assignment["topologyAssignment"] = {"levels": [HOSTNAME], "slices": [part]}
    return {"clusterQueue": queue, "podSetAssignments": [assignment]}


ADMITTED = {"QuotaReserved": ("True", "QuotaReserved"), "Admitted": ("True", "Admitted")}


class Kueue:
    """Does by hand what Kueue's controllers would. Its Workloads are named `by-kueue-JOB`."""

    def __init__(self, sandbox):
        self.sandbox = sandbox

    def hold_lease(self, holder="kueue-0"):
        now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        lease = {"apiVersion": "coordination.k8s.io/v1", "kind": "Lease"}
        lease["metadata"] = {"name": "c1f6bfd2.kueue.x-k8s.io", "namespace": "default"}
        lease["spec"] = {"holderIdentity": holder, "leaseDurationSeconds": 600, "renewTime": now}
        self.sandbox.apply(lease)

    def queue(self, name, pods=1, spec=None, **options):
        made = self.sandbox.create(
            job(name, pods, spec={"suspend": True, **(spec or {})}, **options)
        )
        self.sandbox.create(workload(made, f"by-kueue-{name}"))
        self.status(name, conditions=conditions(QuotaReserved=("False", "WaitingForQuota")))

    def status(self, name, *manager, **status):
        return self.apply_status(f"by-kueue-{name}", *manager, **status)

    def apply_status(self, workload, manager="kueue-admission", **status):
        body = objects.kueue("Workload", workload, status=status)
        path = self.sandbox.resource("Workload").path("default", workload, "status")
        apply = "application/apply-patch+yaml"
        query = f"?fieldManager={manager}&force=true"
        return self.sandbox.connection.request("PATCH", path + query, body, content_type=apply)

    def admit(self, name, nodes, *, topology=True, release=True):
        """`nodes` has each index's node. Without a topology, kube-scheduler chooses."""
        sandbox, written = self.sandbox, admission(nodes, topology=topology)
        self.status(name, admission=written, conditions=conditions(**ADMITTED))
        notes = {f"{K}workload": f"by-kueue-{name}", f"{K}podset-unconstrained-topology": "true"}
        meta = {"labels": {f"{K}podset": "main", f"{K}local-queue-name": "team"}}
        spec = {"nodeSelector": {"example.com/pool": FLAVOR}}
        if topology:
            meta["annotations"], spec["schedulingGates"] = notes, [GATE]
        template = {"metadata": meta, "spec": spec}
        sandbox.patch("Job", name, {"spec": {"suspend": False, "template": template}})
        sandbox.wait_until(lambda: len(sandbox.pods(name)) == len(nodes), f"{name}'s pods")
        for pod in sandbox.pods(name) if topology and release else ():
            node = nodes[int(pod["metadata"]["labels"][INDEX])]
            pinned = {"schedulingGates": None, "nodeSelector": {HOSTNAME: node}}
            sandbox.patch("Pod", pod["metadata"]["name"], {"spec": pinned})

    def gate(self, made, node=None):
        """A pod that is queued alone: waiting, or admitted to that node."""
        meta, spec = made["metadata"], made["spec"]
        name = meta["name"]
        meta |= {"labels": meta["labels"] | {f"{K}managed": "true"}, "finalizers": [f"{K}managed"]}
        if node:
            meta["annotations"] = {f"{K}workload": f"by-kueue-{name}"}
            spec["nodeSelector"] = {HOSTNAME: node}
        else:
            spec["schedulingGates"] = [{"name": f"{K}admission"}, GATE]
        meta = self.sandbox.create(made)["metadata"]
        shaped = {"metadata": meta, "spec": {"parallelism": 1, "template": {"spec": spec}}}
        ours = workload(shaped, f"by-kueue-{name}")
        ours["metadata"]["ownerReferences"][0] |= {"apiVersion": "v1", "kind": "Pod"}
        self.sandbox.create(ours)
        if node:
            self.status(name, admission=admission([node]), conditions=conditions(**ADMITTED))
        return meta["uid"]

    def run(self, name, nodes, *, topology=True, **options):
        self.queue(name, len(nodes), **options)
        self.admit(name, nodes, topology=topology)
        return self.sandbox.wait_running(name, len(nodes))
