"""The node agent's DaemonSet, and the rights that confine each agent to its own Node."""

import json

from closeknit.apis import keys, kinds
from closeknit.install.builders import (
    account,
    admission_policy,
    grant,
    labels,
    locked_down,
    manifest,
    rule,
)
from closeknit.install.controller import Choices
from closeknit.install.crds import Manifest
from closeknit.install.webhooks import NAME, admission_rules

AGENT = f"{NAME}-agent"

_TOKEN_NODE = "authentication.kubernetes.io/node-name"
_GPU_NODE_LABELS = (
    "nvidia.com/gpu.present",
    "feature.node.kubernetes.io/pci-10de.present",
    "cloud.google.com/gke-accelerator",
    "kubernetes.azure.com/accelerator",
    "k8s.amazonaws.com/accelerator",
    f"{keys.OURS}agent",
)


def agent_installation(choices: Choices) -> list[Manifest]:
    """The agent's objects. Its admission policy comes before the rights that the policy limits."""
    rules = [rule("", ["nodes"], "get list watch"), rule("", ["nodes/status"], "patch")]
    return [
        *_confinement(choices.namespace),
        manifest("v1", "ServiceAccount", AGENT),
        *grant("ClusterRole", rules, AGENT),
        manifest("apps/v1", "DaemonSet", AGENT, spec=_daemon_set(choices)),
    ]


def _confinement(namespace: str) -> list[Manifest]:
    """The admission policy that limits each agent to its own Node's conditions and labels.

    RBAC cannot say "its own Node", and a write to a Node's status can also change its labels.
    """
    ours = [keys.FAULTY, keys.SUSPECT]
    others = "{}.status.?conditions.orValue([]).filter(c, !(c.type in " + json.dumps(ours) + "))"
    checks = {
        "an agent may write only to the Node that its token is bound to": (
            f"request.userInfo.?extra[?'{_TOKEN_NODE}'].orValue([]) == [object.metadata.name]"
        ),
        f"an agent may change only the conditions {' and '.join(ours)}": (
            f"{others.format('object')} == {others.format('oldObject')} && "
            + _same("dyn({}.status)", "conditions")
        ),
        f"an agent may change no metadata but its NVLink labels and {keys.AGENT_STATE}": (
            _same("dyn({}.metadata)", "labels", "annotations", "managedFields")
            + " && "
            + _same("{}.metadata.?labels.orValue({{}})", *keys.NVLINK_LABELS)
            + " && "
            + _same("{}.metadata.?annotations.orValue({{}})", keys.AGENT_STATE)
        ),
    }
    user = account(namespace, AGENT)
    rules = admission_rules([kinds.NODE], "UPDATE", "/status")
    return admission_policy(AGENT, rules, checks, f"request.userInfo.username == '{user}'")


def _same(mapping: str, *but: str) -> str:
    """CEL for: that mapping of the object is as it was, but for those keys."""
    new, old, free = mapping.format("object"), mapping.format("oldObject"), json.dumps(but)
    return (
        f"{new}.all(k, k in {free} || (k in {old} && {new}[k] == {old}[k])) && "
        f"{old}.all(k, k in {free} || k in {new})"
    )


def _daemon_set(choices: Choices) -> Manifest:
    container = {
        "name": "agent",
        "image": choices.image,
        "command": [NAME, "agent"],
        "env": [
            {"name": "NODE_NAME", "valueFrom": {"fieldRef": {"fieldPath": "spec.nodeName"}}},
            # NVIDIA's container runtime then adds nvidia-smi, and no GPU is taken from jobs.
            {"name": "NVIDIA_VISIBLE_DEVICES", "value": "all"},
            {"name": "NVIDIA_DRIVER_CAPABILITIES", "value": "utility"},
        ],
        "resources": {"requests": {"cpu": "10m", "memory": "96Mi"}},
        # With SYSLOG it reads the kernel's ring as dmesg does. /dev/kmsg would take full privilege.
        "securityContext": {"runAsUser": 0, **locked_down("SYSLOG")},
        "volumeMounts": [{"name": "scratch", "mountPath": "/tmp"}],
    }
    terms = [{"matchExpressions": [{"key": key, "operator": "Exists"}]} for key in _GPU_NODE_LABELS]
    required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}
    pod = {
        "serviceAccountName": AGENT,
        "imagePullSecrets": choices.pull_secrets,
        "affinity": {"nodeAffinity": required},
        "tolerations": [{"operator": "Exists"}],
        "containers": [container],
        "volumes": [{"name": "scratch", "emptyDir": {"medium": "Memory", "sizeLimit": "1Mi"}}],
    }
    if choices.agent_runtime_class:
        pod["runtimeClassName"] = choices.agent_runtime_class
    return {
        "selector": {"matchLabels": labels(AGENT)},
        "updateStrategy": {"rollingUpdate": {"maxUnavailable": "10%"}},
        "template": {"metadata": {"labels": labels(AGENT)}, "spec": pod},
    }
