"""Two autoscalers for a sandbox: a stand-in, and Cluster Autoscaler with its kwok provider.

Both run pools that start at zero. A pool is the value of `POOL_LABEL`, and is one rack.
"""

import json
import threading
import time
from contextlib import contextmanager, suppress
from itertools import count

from closeknit.apis.scalars import to_time
from closeknit.sandbox import ApiError, objects
from closeknit.sandbox.objects import BLOCK, GPU, RACK
from closeknit.sandbox.processes import free_port

(POOL_LABEL,) = objects.POOL
HOSTNAME = "kubernetes.io/hostname"
NO_SCALE_DOWN = "cluster-autoscaler.kubernetes.io/scale-down-disabled"
ATOMIC = "best-effort-atomic-scale-up.autoscaling.x-k8s.io"
_UNNEEDED_SECONDS = 2
_GPUS = 4

REQUEST_CRD = {
    "apiVersion": "apiextensions.k8s.io/v1",
    "kind": "CustomResourceDefinition",
    "metadata": {"name": "provisioningrequests.autoscaling.x-k8s.io"},
    "spec": {
        "group": "autoscaling.x-k8s.io",
        "names": {"kind": "ProvisioningRequest", "plural": "provisioningrequests"},
        "scope": "Namespaced",
        "versions": [
            {
                "name": "v1",
                "served": True,
                "storage": True,
                "subresources": {"status": {}},
                "schema": {
                    "openAPIV3Schema": {
                        "type": "object",
                        "x-kubernetes-preserve-unknown-fields": True,
                    }
                },
            }
        ],
    },
}


def _node(name, pool):
    return objects.node(name, {POOL_LABEL: pool, BLOCK: "b1", RACK: pool}, _GPUS)


def affirm(sandbox, kind, name, *types):
    """Add conditions that are true to an object's status."""
    said = {"status": "True", "message": "", "lastTransitionTime": to_time(time.time()).isoformat()}
    known = sandbox.get(kind, name).get("status", {}).get("conditions", [])
    conditions = [*known, *({"type": each, "reason": each, **said} for each in types)]
    sandbox.patch(kind, name, {"status": {"conditions": conditions}}, subresource="status")


def _true_conditions(obj):
    return {c["type"] for c in obj.get("status", {}).get("conditions", ()) if c["status"] == "True"}


@contextmanager
def _repeating(step):
    stopping, errors = threading.Event(), []

    def loop():
        try:
            while not stopping.wait(0.3):
                with suppress(ApiError):  # An object went while it was being looked at.
                    step()
        except Exception as error:
            errors.append(error)

    thread = threading.Thread(target=loop)
    thread.start()
    try:
        yield
    finally:
        stopping.set()
        thread.join()
        assert not errors


class _StandIn:
    """It knows only pods that take a whole node, and select their pool."""

    def __init__(self, sandbox):
        self._sandbox, self._numbers, self._idle_since = sandbox, count(1), {}

    def step(self):
        sandbox = self._sandbox
        nodes = {each["metadata"]["name"]: each["metadata"] for each in sandbox.list("Node")}
        pods = [p for p in sandbox.list("Pod") if p["status"]["phase"] in ("Pending", "Running")]
        free = [name for name in nodes if all(p["spec"].get("nodeName") != name for p in pods)]

        def take(spec, grow=True):
            wanted = spec["nodeSelector"].items()
            if fits := [name for name in free if wanted <= nodes[name]["labels"].items()]:
                free.remove(fits[0])
            elif grow and HOSTNAME not in spec["nodeSelector"]:
                assert int(spec["containers"][0]["resources"]["requests"][GPU]) == _GPUS
                pool = spec["nodeSelector"][POOL_LABEL]
                sandbox.create(_node(f"{pool}-{next(self._numbers)}", pool))

        for pod in pods:
            if not (pod["spec"].get("nodeName") or pod["spec"].get("schedulingGates")):
                take(pod["spec"])
        for request in sandbox.list("ProvisioningRequest"):
            said, name = _true_conditions(request), request["metadata"]["name"]
            if said & {"BookingExpired", "Failed"}:
                continue
            new = "Provisioned" not in said
            if new:  # Cluster Autoscaler says so once it has ordered the nodes, not once they come.
                affirm(sandbox, "ProvisioningRequest", name, "Accepted", "Provisioned")
            for each in request["spec"]["podSets"]:
                template = sandbox.get("PodTemplate", each["podTemplateRef"]["name"])["template"]
                for _ in range(each["count"]):
                    take(template["spec"], grow=new)
        unneeded = (n for n in free if nodes[n].get("annotations", {}).get(NO_SCALE_DOWN) != "true")
        now = time.monotonic()
        self._idle_since = {name: self._idle_since.get(name, now) for name in unneeded}
        for name, since in self._idle_since.items():
            if now > since + _UNNEEDED_SECONDS:
                sandbox.delete("Node", name)


def stand_in(sandbox):
    return _repeating(_StandIn(sandbox).step)


@contextmanager
def cluster_autoscaler(sandbox, program, pools):
    """Its kwok provider makes Node objects and nothing else, and reaches only the sandbox."""
    templates = [_node(pool, pool) for pool in pools]
    for each in templates:
        del each["metadata"]["labels"][HOSTNAME]
        each["metadata"]["annotations"] = {"cluster-autoscaler.kwok.nodegroup/max-count": "4"}
    settings = {
        "readNodesFrom": "configmap",
        "configmap": {"name": "pools"},
        "nodegroups": {"fromNodeLabelKey": POOL_LABEL},
        "nodes": {"skipTaint": True},
    }
    for name, key, value in (
        ("kwok-provider-config", "config", settings),
        ("pools", "templates", {"apiVersion": "v1", "kind": "List", "items": templates}),
    ):
        meta, data = {"name": name}, {key: json.dumps(value)}
        sandbox.create({"apiVersion": "v1", "kind": "ConfigMap", "metadata": meta, "data": data})

    def register():
        """Do a kubelet's part: a node that kwok makes has no hostname label."""
        for meta in (each["metadata"] for each in sandbox.list("Node")):
            if meta["labels"].get(HOSTNAME) != meta["name"]:
                sandbox.patch(
                    "Node", meta["name"], {"metadata": {"labels": {HOSTNAME: meta["name"]}}}
                )

    command = (
        *("env", "KWOK_PROVIDER_MODE=local", "POD_NAMESPACE=default", program),
        f"--kubeconfig={sandbox.kubeconfig}",
        f"--address=127.0.0.1:{free_port()}",  # By default it listens on every interface.
        "--cloud-provider=kwok",
        "--namespace=default",
        "--leader-elect=false",
        "--enable-provisioning-requests",
        "--scan-interval=1s",
        f"--scale-down-unneeded-time={_UNNEEDED_SECONDS}s",
        "--scale-down-delay-after-add=0s",
        "--unremovable-node-recheck-timeout=1s",
        "--node-delete-delay-after-taint=1s",
        "--v=2",
    )
    process = sandbox.processes.spawn("cluster-autoscaler", command)
    try:
        with _repeating(register):
            yield
    finally:
        process.kill()
        print(process.output(80))
