"""The namespace, roles and pods that run verification tests on idle nodes."""

from collections.abc import Sequence

import msgspec

from closeknit import model
from closeknit.apis import core
from closeknit.install.builders import grant, labels, manifest, rule
from closeknit.install.crds import Manifest
from closeknit.model.values import is_gpu

VERIFICATION = "closeknit-verification"
"""Of the namespace, the PriorityClass and the Service. The controller can make pods only there."""

_PRIORITY = -1_000_000


def groundwork() -> dict[str, Manifest]:
    """What the pods need, by the path of its collection."""
    service = {"clusterIP": "None", "publishNotReadyAddresses": True}
    return {
        "/api/v1/namespaces": manifest("v1", "Namespace", VERIFICATION),
        "/apis/scheduling.k8s.io/v1/priorityclasses": manifest(
            "scheduling.k8s.io/v1",
            "PriorityClass",
            VERIFICATION,
            value=_PRIORITY,
            preemptionPolicy="Never",
            description="Tests of idle nodes, which give way to all other work.",
        ),
        f"/api/v1/namespaces/{VERIFICATION}/services": manifest(
            "v1",
            "Service",
            VERIFICATION,
            VERIFICATION,
            spec={**service, "selector": labels(VERIFICATION)},
        ),
    }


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
    """All of the node's, unless the template says how many."""
    limits = (name for each in containers for name in each.get("resources", {}).get("limits", ()))
    if not any(map(is_gpu, limits)):
        gpus = {name: str(n) for name, n in node.allocatable.items() if is_gpu(name) and n}
        containers[0].setdefault("resources", {}).setdefault("limits", {}).update(gpus)


def _pin(spec: Manifest, node: str) -> None:
    """Through kube-scheduler, which also allocates resource claims. The node already matches."""
    term = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}
    required = {core.REQUIRED_AFFINITY: {"nodeSelectorTerms": [term]}}
    spec.setdefault("affinity", {})["nodeAffinity"] = required
