"""The namespace, roles and pods that run verification tests on idle nodes."""

from collections.abc import Sequence

import msgspec

from closeknit import model
from closeknit.apis import core
from closeknit.install.builders import collection_of, grant, labels, manifest, rule
from closeknit.install.crds import Manifest
from closeknit.model.values import is_gpu

VERIFICATION = "closeknit-verification"
"""The name of the namespace, PriorityClass and Service. The controller creates pods only there."""

_PRIORITY = -1_000_000


def groundwork() -> dict[str, Manifest]:
    """The objects that verification pods need, by the path of each one's collection."""
    priority = manifest("scheduling.k8s.io/v1", "PriorityClass", VERIFICATION, value=_PRIORITY)
    priority["preemptionPolicy"] = "Never"
    priority["description"] = "Tests of idle nodes, which give way to all other work."
    spec = {"clusterIP": "None", "publishNotReadyAddresses": True, "selector": labels(VERIFICATION)}
    service = manifest("v1", "Service", VERIFICATION, VERIFICATION, spec=spec)
    namespace = manifest("v1", "Namespace", VERIFICATION)
    return {collection_of(each): each for each in (namespace, priority, service)}


def verification_installation() -> list[Manifest]:
    rules = [rule("", ["pods"], "create delete"), rule("", ["services"], "get", VERIFICATION)]
    return [*groundwork().values(), *grant("Role", rules, namespace=VERIFICATION)]


def verification_pods(template: str, test: str, nodes: Sequence[model.Node]) -> list[Manifest]:
    """One pod for each node. The first is the leader, whose termination message is the result."""
    pods = []
    for rank, node in enumerate(nodes):
        tree = msgspec.json.decode(template)
        name, meta, spec = f"{test}-{rank}", tree.get("metadata", {}), tree["spec"]
        place = {
            "CLOSEKNIT_RANK": str(rank),
            "CLOSEKNIT_NODES": str(len(nodes)),
            "CLOSEKNIT_LEADER": f"{test}-0.{VERIFICATION}",
        }
        for container in (*spec.get("initContainers", ()), *spec["containers"]):
            given = container.get("env", [])
            container["env"] = [*({"name": k, "value": v} for k, v in place.items()), *given]
        _take_gpus(spec["containers"], node)
        spec["containers"][0].setdefault("terminationMessagePolicy", "FallbackToLogsOnError")
        _pin(spec, node.name)
        usual = {"terminationGracePeriodSeconds": 1, "automountServiceAccountToken": False}
        fixed = {"restartPolicy": "Never", "priorityClassName": VERIFICATION}
        pod = manifest("v1", "Pod", name, VERIFICATION)
        pod["spec"] = {**usual, **spec, **fixed, "hostname": name, "subdomain": VERIFICATION}
        pod["metadata"]["labels"] = meta.get("labels", {}) | labels(VERIFICATION)
        pod["metadata"]["annotations"] = meta.get("annotations", {})
        pods.append(pod)
    return pods


def _take_gpus(containers: list[Manifest], node: model.Node) -> None:
    """Request all of the node's GPUs, unless the template says how many."""
    limits = (name for each in containers for name in each.get("resources", {}).get("limits", ()))
    if not any(map(is_gpu, limits)):
        gpus = {name: str(n) for name, n in node.allocatable.items() if is_gpu(name) and n}
        containers[0].setdefault("resources", {}).setdefault("limits", {}).update(gpus)


def _pin(spec: Manifest, node: str) -> None:
    """Pin the pod by node affinity, since kube-scheduler must still allocate its resource claims.

    The node already matches the affinity that this replaces.
    """
    term = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}
    required = {core.REQUIRED_AFFINITY: {"nodeSelectorTerms": [term]}}
    spec.setdefault("affinity", {})["nodeAffinity"] = required
