"""The cluster of examples/kinds on the sandbox, seen through the API server alone."""

import gzip
import json
import os
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path

import yaml
from operators import REPLICA_SPECS, operate

from closeknit.apis import kinds
from closeknit.apis.codec import decode
from closeknit.sandbox import objects
from closeknit.sandbox.cluster import is_running

EXAMPLES = Path(__file__).resolve().parents[2] / "examples" / "kinds"
CLUSTER = EXAMPLES / "0-cluster.yaml"
REAL_CRDS = EXAMPLES.parents[2] / "shared" / "data" / "crds"
RACKS = [[f"k{rack}-n{slot}" for slot in (1, 2, 3, 4)] for rack in (1, 2)]
QUEUE = "kueue.x-k8s.io/queue-name"
REQUIRED = "kueue.x-k8s.io/podset-required-topology"
GATE = {"name": "kueue.x-k8s.io/topology"}


def on_real_operators(*cases):
    """Those cases, only under `make operators`. On stand-ins they would repeat another kind's."""
    return cases if os.environ.get("CLOSEKNIT_OPERATORS") else ()


def load(text):
    found = list(yaml.load_all(text, yaml.CSafeLoader))
    items = (item for each in found for item in each.get("items", [each]))
    return json.loads(json.dumps(list(items)))  # No two objects share a part.


def example(name):
    return load((EXAMPLES / f"{name}.yaml").read_text())


SWEEP = kinds.described(decode(kinds.JOB_KIND, example("in-house")[0]).spec)
FOREIGN = [*kinds.JOBS[1:], SWEEP, kinds.CLUSTER_RUNTIME, kinds.LEADER_WORKER_SET, kinds.POD_GROUP]
ONLY_STAND_INS = [kinds.APP_WRAPPER, kinds.SPARK_APPLICATION, SWEEP]


def members(count, group="group", first=0, **more_labels):
    """Bare pods of a Coscheduling PodGroup, with no word of Kueue's queues."""
    made = []
    for index in range(first, first + count):
        (pod,) = example("pod")
        labels = {"scheduling.x-k8s.io/pod-group": group, **more_labels}
        annotations = {REQUIRED: objects.RACK}
        made.append(
            pod
            | {
                "metadata": {
                    "name": f"{group}-{index}",
                    "labels": labels,
                    "annotations": annotations,
                }
            }
        )
    return made


def pod_group(name="group", **spec):
    return example("coscheduling")[0] | {"metadata": {"name": name}, "spec": spec}


def renamed(obj, name):
    return obj | {"metadata": obj["metadata"] | {"name": name}}


def undescribed(tree):
    """Descriptions are most of a schema's bulk, and cost the API server seconds."""
    if isinstance(tree, list):
        return list(map(undescribed, tree))
    if not isinstance(tree, dict):
        return tree
    return {k: undescribed(v) for k, v in tree.items() if k != "description" or type(v) is dict}


def crd(kind):
    """The project's own, or else one that keeps every field."""
    for path in REAL_CRDS.glob(f"{kind.group}_{kind.plural}.yaml*"):
        text = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
        return undescribed(yaml.load(text, yaml.CSafeLoader))
    return schemaless_crd(kind)


def schemaless_crd(kind):
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    unapproved = {"api-approved.kubernetes.io": "unapproved"}  # Spark's group ends in k8s.io.
    version = {"name": kind.versions[0], "served": True, "storage": True, "schema": schema}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{kind.plural}.{kind.group}", "annotations": unapproved},
        "spec": {
            "group": kind.group,
            "names": {"kind": kind.name, "plural": kind.plural},
            "scope": "Namespaced" if kind.namespaced else "Cluster",
            "versions": [version | {"subresources": {"status": {}}}],
        },
    }


def condition(obj, type_):
    found = (each for each in obj.get("status", {}).get("conditions", []) if each["type"] == type_)
    return next(found, {})


def is_gated(pod):
    return GATE in pod["spec"].get("schedulingGates", ())


def ray_rank(pod):
    labels = pod["metadata"].get("labels", {})
    return [
        labels.get(f"ray.io/{key}-index", "") for key in ("worker-group-replica", "replica-host")
    ]


def uids(pods):
    return {pod["metadata"]["uid"] for pod in pods}


def nodes_of(pods):
    return [pod["spec"]["nodeName"] for pod in pods]


class Hall:
    def __init__(self, sandbox, serve, real_operators=None):
        self.sandbox, self.serve, self.real_operators = sandbox, serve, real_operators
        self.kinds = []

    @cached_property
    def user(self):
        """A client that may edit jobs of every kind, but that is not their operator."""
        rule = {"apiGroups": ["*"], "resources": [k.plural for k in FOREIGN], "verbs": ["*"]}
        role = {"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRole"}
        self.sandbox.create(role | {"metadata": {"name": "job-user"}, "rules": [rule]})
        return self.sandbox.user("job-user", "job-user")

    def submit(self, manifests):
        self.kinds += [each["kind"] for each in manifests if each["kind"] not in self.kinds]
        return self.sandbox.apply(manifests)

    def until(self, probe, what):
        """The stand-in operators work while a test waits."""

        def step():
            for kind in self.kinds:
                if not self.real_operators or kind in (each.name for each in ONLY_STAND_INS):
                    operate(self.sandbox, kind)
            return probe()

        return self.sandbox.wait_until(step, what, 45)

    def await_operator(self, kind, name):
        """Waits until its operator has acted on a job that is not admitted."""

        def has_acted():
            status = self.sandbox.get(kind, name).get("status", {})
            if kind in ("RayJob", "RayCluster"):
                return (
                    status.get("jobDeploymentStatus", status.get("state", "")).lower()
                    == "suspended"
                )
            if kind == "RayService" or kind in REPLICA_SPECS:
                return status or not self.real_operators
            made = self.sandbox.list("Pod" if kind == "LeaderWorkerSet" else "Job")
            return any(each["metadata"]["name"].startswith(name) for each in made)

        self.until(has_acted, f"the operator of {kind} {name}")

    def pods(self, prefix=""):
        """Those that ask for GPUs, by name, except that Ray's workers are in rank order."""
        found = [
            pod
            for pod in self.sandbox.list("Pod", "default")
            if pod["metadata"]["name"].startswith(prefix)
            and objects.GPU in pod["spec"]["containers"][0]["resources"].get("limits", ())
        ]
        return sorted(found, key=ray_rank)

    def running(self, prefix, count, without=()):
        def probe():
            pods = list(filter(is_running, self.pods(prefix)))
            return len(pods) == count and not uids(pods) & uids(without) and pods

        return self.until(probe, f"{count} running pods of {prefix}")

    def gated(self, prefix, count):
        def probe():
            pods = list(filter(is_gated, self.pods(prefix)))
            return len(pods) == count and pods

        return self.until(probe, f"{count} gated pods of {prefix}")

    def workloads(self, name):
        found = self.sandbox.list("Workload")
        return [w for w in found if w["metadata"]["name"].partition("-")[2].startswith(name)]

    def reaches(self, name, type_, status="True", saying=""):
        """Its Workloads, once all have such a condition."""

        def probe():
            found = self.workloads(name)
            told = [condition(each, type_) for each in found]
            met = (c.get("status") == status and saying in c["reason"] + c["message"] for c in told)
            return all(met) and found

        return self.until(probe, f"{name}: {type_}={status} {saying}")

    def occupy(self, nodes=8, **options):
        """A Job that outranks everything."""
        self.submit(
            [
                objects.job(
                    "urgent", nodes, queue="kinds", gpus=8, priority_class="urgent", **options
                )
            ]
        )
        return self.running("urgent", nodes)

    @contextmanager
    def changed(self, kind, names, patch, undo):
        for name in names:
            self.sandbox.patch(kind, name, patch)
        try:
            yield
        finally:
            for name in names:
                self.sandbox.patch(kind, name, undo)

    @contextmanager
    def at_most_pods(self, count):
        """A ResourceQuota keeps controllers from making more."""
        quota = {"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "few"}}
        self.sandbox.create(quota | {"spec": {"hard": {"pods": count}}})
        try:
            self.until(lambda: self.sandbox.get("ResourceQuota", "few")["status"], "a quota")
            yield
        finally:
            self.sandbox.delete("ResourceQuota", "few")

    def clear(self):
        """Deleting everything must leave nothing behind, with no help."""
        for kind in (*self.kinds, "Pod"):
            self.sandbox.delete_all(kind)
        self.until(
            lambda: not any(self.sandbox.list(kind, "default") for kind in ("Pod", "Workload")),
            "every pod and Workload to go",
        )
        for node in self.sandbox.list("Node"):
            if (name := node["metadata"]["name"]) not in (*RACKS[0], *RACKS[1]):
                self.sandbox.delete("Node", name)
        self.kinds = []
