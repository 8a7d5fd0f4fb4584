"""A stand-in for Kueue's Deployment, Configuration and webhooks."""

import threading
from contextlib import contextmanager

import yaml
from confined import ACCOUNT
from kueue_double import Kueue

from closeknit.install.builders import manifest
from closeknit.sandbox import free_port, objects

HOME = "kueue-system"
DEPLOYMENT = "Deployment", "kueue-manager", HOME
HOOKS = "MutatingWebhookConfiguration", "kueue-hooks"
QUEUES = "CustomResourceDefinition", "clusterqueues.kueue.x-k8s.io"
CONFIGURATION = {
    "apiVersion": "config.kueue.x-k8s.io/v1beta2",
    "kind": "Configuration",
    "manageJobsWithoutQueueName": True,
    "resources": {
        "quotaCheckStrategy": "IgnoreUndeclared",
        "transformations": [{"input": objects.GPU, "outputs": {"credits": 0.5}}],
    },
}


def install_kueue(sandbox):
    """Its webhooks lead to a closed port of the loopback, so they refuse every new Job."""
    labels = {"app": "kueue"}
    mount = {"name": "config", "mountPath": "/etc/kueue"}
    container = {"name": "manager", "image": "kueue", "volumeMounts": [mount]}
    container["args"] = ["--config", "/etc/kueue/config.yaml"]
    pod = {"containers": [container], "volumes": [{"name": "config", "configMap": {"name": "c"}}]}
    spec = {"replicas": 2, "selector": {"matchLabels": labels}}
    spec["template"] = {"metadata": {"labels": labels}, "spec": pod}
    deployment = manifest("apps/v1", *DEPLOYMENT, spec=spec)
    deployment["metadata"]["annotations"] = {"meta.helm.sh/release-name": "kueue"}
    service = {"type": "ExternalName", "externalName": "localhost", "selector": labels}
    called = {"service": {"name": "hooks", "namespace": HOME, "port": free_port()}}
    rule = {"apiGroups": ["batch"], "apiVersions": ["v1"], "resources": ["jobs"]}
    hook = {"name": "mworkload.kb.io", "clientConfig": called, "sideEffects": "None"}
    hook |= {"admissionReviewVersions": ["v1"], "rules": [rule | {"operations": ["CREATE"]}]}
    sandbox.apply(
        manifest("v1", "Namespace", HOME),
        manifest("v1", "ConfigMap", "c", HOME, data={"config.yaml": yaml.dump(CONFIGURATION)}),
        manifest("v1", "Service", "hooks", HOME, spec=service),
        deployment,
        manifest("admissionregistration.k8s.io/v1", *HOOKS, webhooks=[hook]),
    )
    (current,) = sandbox.get(*QUEUES)["spec"]["versions"]
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    old = {"name": "v1beta1", "served": True, "storage": False, "schema": schema}
    webhook = {"clientConfig": called, "conversionReviewVersions": ["v1"]}
    conversion = {"strategy": "Webhook", "webhook": webhook}
    sandbox.patch(*QUEUES, {"spec": {"versions": [old, current], "conversion": conversion}})
    stored = {"status": {"storedVersions": ["v1beta1", "v1beta2"]}}
    sandbox.patch(*QUEUES, stored, subresource="status")
    sandbox.wait_until(lambda: sandbox.get(*DEPLOYMENT)["status"].get("readyReplicas") == 2)


@contextmanager
def playing_the_pods(stage):
    """Kueue's lease is held, and a real `serve` runs, while their Deployments have replicas."""
    sandbox, stop = stage.sandbox, threading.Event()

    def play():
        held = None
        while not stop.wait(0.05):
            if held != (held := bool(sandbox.get(*DEPLOYMENT)["spec"]["replicas"])):
                Kueue(sandbox).hold_lease("kueue-0" * held)
            ours = sandbox.find("Deployment", *ACCOUNT)
            if ours and not stage.serve:
                stage.start(kubeconfig=sandbox.kubeconfig_for(*ACCOUNT), wait=False)
            elif ours and not ours["spec"]["replicas"] and stage.serve.process.pid:
                stage.serve.process.terminate()

    player = threading.Thread(target=play)
    player.start()
    try:
        yield
    finally:
        stop.set()
        player.join()
