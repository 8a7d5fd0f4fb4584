"""The optional recorder: its account, which can only read, its Deployment and its volume."""

from closeknit.apis import kinds
from closeknit.install.builders import grant, labels, locked_down, manifest, rules_for
from closeknit.install.controller import (
    DATABASE_VARIABLE,
    USER_ID,
    Choices,
    database_from_secret,
    pod_settings,
)
from closeknit.install.crds import Manifest
from closeknit.install.webhooks import NAME

RECORDER = f"{NAME}-recorder"
CLAIM = "PersistentVolumeClaim"

_FOLDER = "/var/lib/closeknit"
_RESOURCES = {"requests": {"cpu": "50m", "memory": "256Mi"}, "limits": {"memory": "2Gi"}}


def recorder_account() -> list[Manifest]:
    rules = [
        *rules_for([kinds.WORKLOAD, kinds.LOCAL_QUEUE, kinds.BOOKING], "list watch"),
        *rules_for([kinds.NODE], "get"),  # To count a Booking's GPUs.
    ]
    return [manifest("v1", "ServiceAccount", RECORDER), *grant("ClusterRole", rules, RECORDER)]


def recorder_on_volume(choices: Choices) -> list[Manifest]:
    """The recorder with a SQLite file."""
    claim: Manifest = {
        "accessModes": ["ReadWriteOnce"],
        "resources": {"requests": {"storage": choices.recorder_storage}},
    }
    if choices.recorder_storage_class:
        claim["storageClassName"] = choices.recorder_storage_class
    volume = {"persistentVolumeClaim": {"claimName": RECORDER}}
    deployment = _deployment(
        choices, {"name": DATABASE_VARIABLE, "value": f"{_FOLDER}/history.db"}, volume
    )
    return [manifest("v1", CLAIM, RECORDER, spec=claim), deployment]


def recorder_on_server(choices: Choices) -> list[Manifest]:
    """The recorder with PostgreSQL. The URL stays out of its command line."""
    return [_deployment(choices, database_from_secret(choices), {"emptyDir": {}})]


def _deployment(choices: Choices, address: Manifest, volume: Manifest) -> Manifest:
    container = {
        "name": "recorder",
        "image": choices.image,
        "command": [NAME, "record"],
        # SQLite sorts a large report in temporary files.
        "env": [address, {"name": "TMPDIR", "value": _FOLDER}],
        "resources": _RESOURCES,
        "securityContext": locked_down(),
        "volumeMounts": [{"name": "history", "mountPath": _FOLDER}],
    }
    pod = pod_settings(choices, RECORDER)
    pod["securityContext"]["fsGroup"] = USER_ID
    pod |= {"containers": [container], "volumes": [{"name": "history", **volume}]}
    spec = {
        "replicas": 1,
        "strategy": {"type": "Recreate"},  # A history has one writer.
        "selector": {"matchLabels": labels(RECORDER)},
        "template": {"metadata": {"labels": labels(RECORDER)}, "spec": pod},
    }
    return manifest("apps/v1", "Deployment", RECORDER, spec=spec)
