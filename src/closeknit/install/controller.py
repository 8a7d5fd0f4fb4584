"""The controller's Deployment, Service and PodDisruptionBudget, and the installation's options."""

from importlib.metadata import version

import msgspec

from closeknit.install.builders import labels, locked_down, manifest
from closeknit.install.crds import Manifest
from closeknit.install.webhooks import (
    JOB_KINDS_VARIABLE,
    NAME,
    NAMESPACE,
    NAMESPACE_VARIABLE,
    WEBHOOK_PORT,
    in_house_json,
)

USER_ID = 65532
"""As in the Dockerfile."""
DATABASE_VARIABLE = "CLOSEKNIT_DATABASE"
_LABELS = labels()
_SELECTOR = {"matchLabels": _LABELS}
_PROBE_PORT = 8080
_RESOURCES = {"requests": {"cpu": "500m", "memory": "512Mi"}, "limits": {"memory": "4Gi"}}


class Choices(msgspec.Struct, frozen=True):
    """The installation's options, which are the chart's values. `closeknit manifests` has a few."""

    namespace: str = NAMESPACE
    image: str = f"{NAME}:{version(NAME)}"
    pull_secrets: list[Manifest] = []
    kueue_crds: bool = True
    agent: bool = True
    replicas: int = 2
    resources: Manifest = msgspec.field(default_factory=_RESOURCES.copy)
    node_selector: Manifest = {}
    tolerations: list[Manifest] = []
    priority_class: str = ""
    agent_runtime_class: str = ""
    recorder: bool = False
    recorder_storage: str = "10Gi"
    recorder_storage_class: str = ""
    recorder_secret: str = ""

    @property
    def records_on_volume(self) -> bool:
        return self.recorder and not self.recorder_secret

    @property
    def records_on_server(self) -> bool:
        return self.recorder and bool(self.recorder_secret)


def controller_installation(choices: Choices) -> list[Manifest]:
    ports = [
        {"name": "webhook", "port": 443, "targetPort": "webhook"},
        {"name": "http", "port": _PROBE_PORT, "targetPort": "http"},
    ]
    budget = {
        "selector": _SELECTOR,
        "maxUnavailable": 1,
        # A replica that cannot start must not hold up the drain of its node.
        "unhealthyPodEvictionPolicy": "AlwaysAllow",
    }
    return [
        manifest("v1", "Service", spec={"selector": _LABELS, "ports": ports}),
        manifest("policy/v1", "PodDisruptionBudget", spec=budget),
        manifest("apps/v1", "Deployment", spec=_deployment(choices)),
    ]


def pod_settings(choices: Choices, account: str) -> Manifest:
    """What the pods of the controller and of the recorder have in common."""
    return {
        "serviceAccountName": account,
        "imagePullSecrets": choices.pull_secrets,
        "nodeSelector": choices.node_selector,
        "tolerations": choices.tolerations,
        "securityContext": {
            "runAsNonRoot": True,
            "runAsUser": USER_ID,
            "runAsGroup": USER_ID,
            "seccompProfile": {"type": "RuntimeDefault"},
        },
    }


def database_from_secret(choices: Choices, **options: bool) -> Manifest:
    """The variable that gives a container the history's URL from the Secret."""
    key = {"name": choices.recorder_secret, "key": "url", **options}
    return {"name": DATABASE_VARIABLE, "valueFrom": {"secretKeyRef": key}}


def _deployment(choices: Choices) -> Manifest:
    apart = [
        {"weight": 50, "podAffinityTerm": {"topologyKey": key, "labelSelector": _SELECTOR}}
        for key in ("kubernetes.io/hostname", "topology.kubernetes.io/zone")
    ]
    pod = {
        **pod_settings(choices, NAME),
        "priorityClassName": choices.priority_class,
        "affinity": {"podAntiAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": apart}},
        "containers": [_container(choices)],
        "volumes": [{"name": "scratch", "emptyDir": {"medium": "Memory", "sizeLimit": "1Mi"}}],
    }
    return {
        "replicas": choices.replicas,
        "strategy": {"rollingUpdate": {"maxSurge": 1, "maxUnavailable": 0}},
        "selector": _SELECTOR,
        "template": {"metadata": {"labels": _LABELS}, "spec": pod},
    }


def _container(choices: Choices) -> Manifest:
    own_namespace = {"fieldRef": {"fieldPath": "metadata.namespace"}}
    # As a part of the pod's template, a change to them restarts the replicas.
    job_kinds = {"name": JOB_KINDS_VARIABLE, "value": in_house_json()}
    env: list[Manifest] = [{"name": NAMESPACE_VARIABLE, "valueFrom": own_namespace}, job_kinds]
    if choices.recorder_secret:
        # Only the Usage page needs it, so a missing Secret must not keep the scheduler down.
        env.append(database_from_secret(choices, optional=True))
    return {
        "name": NAME,
        "image": choices.image,
        "command": [NAME, "serve", f"--listen=:{_PROBE_PORT}"],
        "env": env,
        "ports": [
            {"name": "webhook", "containerPort": WEBHOOK_PORT},
            {"name": "http", "containerPort": _PROBE_PORT},
        ],
        "startupProbe": _probe("/healthz", periodSeconds=2, failureThreshold=60),
        "readinessProbe": _probe("/readyz", periodSeconds=2),
        "livenessProbe": _probe("/healthz", periodSeconds=10, failureThreshold=6),
        # Calls still arrive until every API server has heard that the pod is leaving.
        "lifecycle": {"preStop": {"sleep": {"seconds": 5}}},
        "resources": choices.resources,
        "securityContext": locked_down(),
        "volumeMounts": [{"name": "scratch", "mountPath": "/tmp"}],
    }


def _probe(path: str, **timing: int) -> Manifest:
    return {"httpGet": {"path": path, "port": "http"}, "timeoutSeconds": 5, **timing}
