"""Everything that runs the controller inside a cluster."""

from collections import defaultdict
from collections.abc import Iterable
from importlib.metadata import version

import yaml

from closeknit.manifests import kinds
from closeknit.manifests.crds import WITH_STATUS, Manifest, definitions
from closeknit.manifests.install_agent import agent_installation
from closeknit.manifests.install_parts import grant, labels, manifest, rule
from closeknit.manifests.jobs import ADAPTERS
from closeknit.manifests.kinds import Kind
from closeknit.manifests.verification import VERIFICATION, verification_installation
from closeknit.manifests.webhooks import (
    NAME,
    NAMESPACE,
    NAMESPACE_VARIABLE,
    SECRET,
    WEBHOOK_PORT,
    service_target,
    webhook_configuration,
)
from closeknit.manifests.wire import Object
from closeknit.manifests.yaml_text import needs_quotes

_LABELS = labels()
_PROBE_PORT = 8080


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: object) -> bool:
        return True

    def represent_str(self, data: str) -> yaml.ScalarNode:
        style = "'" if needs_quotes(data) else None
        return self.represent_scalar("tag:yaml.org,2002:str", data, style)


_Dumper.add_representer(str, _Dumper.represent_str)


def to_yaml(manifests: Iterable[Manifest]) -> str:
    return yaml.dump_all(manifests, Dumper=_Dumper, sort_keys=False, width=100)


def installation(image: str | None = None) -> list[Manifest]:
    """In an order that can be applied. The controller adds its certificate to the webhook."""
    image = image or f"{NAME}:{version(NAME)}"
    account = f"system:serviceaccount:{NAMESPACE}:{NAME}"
    return [
        {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": NAMESPACE}},
        *definitions(),
        manifest("v1", "ServiceAccount"),
        *grant("ClusterRole", _cluster_rules()),
        *grant("Role", _namespace_rules()),
        manifest("v1", "Service", spec=_service()),
        manifest("apps/v1", "Deployment", spec=_deployment(image)),
        *agent_installation(image),
        *verification_installation(),
        webhook_configuration(service_target(NAMESPACE), account),
    ]


def _rules(covered: Iterable[Kind[Object]], verbs: str, suffix: str = "") -> list[Manifest]:
    by_group = defaultdict(list)
    for kind in covered:
        by_group[kind.group].append(kind.plural + suffix)
    return [rule(group, resources, verbs) for group, resources in by_group.items()]


def _cluster_rules() -> list[Manifest]:
    jobs = [adapter.kind for adapter in ADAPTERS]
    webhooks = ["mutatingwebhookconfigurations"]
    return [
        *_rules(kinds.KINDS, "list watch"),
        *_rules([*jobs, kinds.POD], "patch"),
        *_rules([kind for kind in jobs if kind != kinds.JOB], "get"),
        *_rules([kinds.POD], "delete"),
        *_rules([kinds.WORKLOAD], "create patch delete"),
        *_rules([kinds.JOB, kinds.POD, kinds.POD_GROUP, *WITH_STATUS], "patch", "/status"),
        rule("", ["nodes", "namespaces"], "get"),
        rule("", ["nodes/status"], "patch"),
        rule("scheduling.k8s.io", ["priorityclasses"], "get", VERIFICATION),
        rule("", ["events", "pods/eviction"], "create"),
        rule("authentication.k8s.io", ["tokenreviews"], "create"),
        rule("authorization.k8s.io", ["subjectaccessreviews"], "create"),
        rule("admissionregistration.k8s.io", webhooks, "get patch", NAME),
    ]


def _namespace_rules() -> list[Manifest]:
    # A right to create cannot be limited to one name.
    return [
        rule("", ["secrets"], "create"),
        rule("", ["secrets"], "get patch", SECRET),
        rule("coordination.k8s.io", ["leases"], "create"),
        rule("coordination.k8s.io", ["leases"], "get patch", NAME),
    ]


def _service() -> Manifest:
    ports = [
        {"name": "webhook", "port": 443, "targetPort": "webhook"},
        {"name": "http", "port": _PROBE_PORT, "targetPort": "http"},
    ]
    return {"selector": _LABELS, "ports": ports}


def _deployment(image: str) -> Manifest:
    own_namespace = {"fieldRef": {"fieldPath": "metadata.namespace"}}
    container = {
        "name": NAME,
        "image": image,
        "command": [NAME, "serve", f"--listen=:{_PROBE_PORT}"],
        "env": [{"name": NAMESPACE_VARIABLE, "valueFrom": own_namespace}],
        "ports": [
            {"name": "webhook", "containerPort": WEBHOOK_PORT},
            {"name": "http", "containerPort": _PROBE_PORT},
        ],
        "readinessProbe": _probe("/readyz", periodSeconds=2),
        "livenessProbe": _probe("/healthz", periodSeconds=10, failureThreshold=6),
        "resources": {"requests": {"cpu": "500m", "memory": "512Mi"}},
        "securityContext": {
            "allowPrivilegeEscalation": False,
            "readOnlyRootFilesystem": True,
            "capabilities": {"drop": ["ALL"]},
        },
        "volumeMounts": [{"name": "scratch", "mountPath": "/tmp"}],
    }
    pod = {
        "serviceAccountName": NAME,
        "securityContext": {
            "runAsNonRoot": True,
            "runAsUser": 65532,
            "seccompProfile": {"type": "RuntimeDefault"},
        },
        "containers": [container],
        "volumes": [{"name": "scratch", "emptyDir": {"medium": "Memory", "sizeLimit": "1Mi"}}],
    }
    return {
        # Two controllers at once would each hand out the same nodes.
        "replicas": 1,
        "strategy": {"type": "Recreate"},
        "selector": {"matchLabels": _LABELS},
        "template": {"metadata": {"labels": _LABELS}, "spec": pod},
    }


def _probe(path: str, **timing: int) -> Manifest:
    return {"httpGet": {"path": path, "port": "http"}, "timeoutSeconds": 5, **timing}
