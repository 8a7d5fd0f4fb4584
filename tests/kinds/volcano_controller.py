"""Volcano's controller beside a sandbox: a stand-in, or the real one under `make operators`.

Also the manifests that the tests of Volcano's kinds share.
"""

from collections import Counter
from contextlib import suppress
from pathlib import Path

import yaml
from hall import QUEUE, schemaless_crd, undescribed
from operators import owner_reference, pod

from closeknit.apis import kinds
from closeknit.sandbox import ApiError, objects

JOB, POD_GROUP = "batch.volcano.sh/v1alpha1/Job", "scheduling.volcano.sh/v1beta1/PodGroup"
GROUP_NAME = "scheduling.k8s.io/group-name"
_SEEN = "example.com/seen"
"""A finalizer, by which a stand-in that polls sees each pod's last state, as a watch would."""


def hard(tier):
    return {
        "mode": "hard",
        "highestTierName" if isinstance(tier, str) else "highestTierAllowed": tier,
    }


def template(gpus=8, **metadata):
    resources = {"limits": {objects.GPU: gpus}} if gpus else {"requests": {"cpu": 1}}
    container = {"name": "train", "image": "example.com/train:1", "resources": resources}
    return {"metadata": metadata, "spec": {"restartPolicy": "Never", "containers": [container]}}


def task(name, replicas, gpus=8, **fields):
    return {"name": name, "replicas": replicas, "template": template(gpus), **fields}


def partitions(total, size, tier, **fields):
    policy = {"totalPartitions": total, "partitionSize": size, "networkTopology": hard(tier)}
    return {"partitionPolicy": policy | fields}


def _object(kind, name, labels, spec):
    api_version, _, kind = kind.rpartition("/")
    metadata = {"name": name, "labels": labels}
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": spec}


def volcano_job(name, *tasks, label="kinds", **spec):
    spec = {"schedulerName": "volcano", "tasks": list(tasks), **spec}
    return _object(JOB, name, {QUEUE: label} if label else {}, spec)


def volcano_group(name="group", **spec):
    return _object(POD_GROUP, name, {}, spec)


def member(name, group="group", label="kinds", gpus=8, **labels):
    labels |= {QUEUE: label} if label else {}
    made = pod(name, template(gpus, annotations={GROUP_NAME: group} if group else {}), labels)
    made["spec"]["schedulerName"] = "volcano"
    return made


class StandIn:
    """Makes a Job's PodGroup, and its pods once that is past Pending.

    Of the policies it knows only a Job's own `PodEvicted: RestartJob`.
    """

    def __init__(self, sandbox):
        self._sandbox = sandbox
        crds = [schemaless_crd(kinds.VOLCANO_JOB), schemaless_crd(kinds.VOLCANO_POD_GROUP)]
        del crds[1]["spec"]["versions"][0]["subresources"]
        self.crds = sandbox.apply(crds)

    def step(self):
        pods = self._sandbox.list("Pod", "default")
        for job in self._sandbox.list(JOB):
            owner = owner_reference(job, "Job")
            own = [each for each in pods if owner in each["metadata"].get("ownerReferences", ())]
            with suppress(ApiError):  # Something has just gone or changed.
                self._sync(job, owner, own)
        for meta in (each["metadata"] for each in pods):
            if "deletionTimestamp" in meta and _SEEN in meta.get("finalizers", ()):
                self._sandbox.patch("Pod", meta["name"], {"metadata": {"finalizers": None}})

    def _sync(self, job, owner, pods):
        sandbox, spec, status = self._sandbox, job["spec"], job.get("status", {})
        name, version = f"{owner['name']}-{owner['uid']}", status.get("version", 0)
        if status.get("state", {}).get("phase") == "Completed":
            return
        if spec.get("policies") and any(self._was_evicted(each, version) for each in pods):
            retries = status.get("retryCount", 0) + 1
            self._report(job, "Restarting", version=version + 1, retryCount=retries)
            sandbox.delete(POD_GROUP, name)
            for each in pods:
                sandbox.delete("Pod", each["metadata"]["name"])
            return
        if (group := sandbox.find(POD_GROUP, name)) is None:
            group = volcano_group(name, minMember=spec["minAvailable"])
            group["metadata"] |= {
                "ownerReferences": [owner],
                "labels": job["metadata"].get("labels"),
            }
            sandbox.create(group)
        if group.get("status", {}).get("phase", "Pending") != "Pending":
            self._make_pods(job, owner, {each["metadata"]["name"]: each for each in pods})
        phases = Counter(each["status"]["phase"] for each in pods)
        if phases["Succeeded"] == sum(each["replicas"] for each in spec["tasks"]):
            self._report(job, "Completed")
        else:
            begun = phases.total() - phases["Pending"] >= spec["minAvailable"]
            self._report(job, "Running" if begun else "Pending")

    def _was_evicted(self, pod, version):
        notes = pod["metadata"]["annotations"]
        ignored = "volcano.sh/controller-out-of-sync" in notes
        ignored |= int(notes["volcano.sh/job-version"]) < version
        return "deletionTimestamp" in pod["metadata"] and not ignored

    def _make_pods(self, job, owner, existing):
        phases = {name: each["status"]["phase"] for name, each in existing.items()}
        notes = {GROUP_NAME: f"{owner['name']}-{owner['uid']}"}
        notes["volcano.sh/job-version"] = str(job.get("status", {}).get("version", 0))
        for each in job["spec"]["tasks"]:
            ready = all(
                phases.get(f"{owner['name']}-{other['name']}-{index}") in ("Running", "Succeeded")
                for other in job["spec"]["tasks"]
                if other["name"] in each.get("dependsOn", {}).get("name", ())
                for index in range(other.get("minAvailable", 0))
            )
            for index in range(each["replicas"] if ready else 0):
                labels = {"job-name": owner["name"], "task-spec": each["name"], "task-index": index}
                labels = {f"volcano.sh/{key}": str(value) for key, value in labels.items()}
                made = pod(f"{owner['name']}-{each['name']}-{index}", each["template"], labels)
                made["spec"].setdefault("schedulerName", job["spec"]["schedulerName"])
                made["metadata"] |= {"ownerReferences": [owner], "finalizers": [_SEEN]}
                made["metadata"]["annotations"] = notes
                if made["metadata"]["name"] not in existing:
                    self._sandbox.create(made)

    def _report(self, job, phase, **more):
        if more or job.get("status", {}).get("state", {}).get("phase") != phase:
            status = {"status": {"state": {"phase": phase}, **more}}
            self._sandbox.patch(JOB, job["metadata"]["name"], status, subresource="status")


class RealController:
    """Runs under its shipped account and role, and listens on no port. It ends with the sandbox."""

    def __init__(self, sandbox, folder):
        folder, account = Path(folder).resolve(), "volcano-controllers"
        shipped = list(
            filter(None, yaml.load_all((folder / "volcano.yaml").read_text(), yaml.CSafeLoader))
        )
        crds = (each for each in shipped if each["kind"] == "CustomResourceDefinition")
        self.crds = sandbox.apply(map(undescribed, crds))
        rights = ("ServiceAccount", "ClusterRole", "ClusterRoleBinding")
        own = (e for e in shipped if e["kind"] in rights and account in e["metadata"]["name"])
        queues = (
            _object("scheduling.volcano.sh/v1beta1/Queue", n, {}, {}) for n in ("default", "kinds")
        )
        sandbox.apply([each for each in shipped if each["kind"] == "Namespace"], own, queues)
        kubeconfig = sandbox.kubeconfig_for(account, "volcano-system")
        command = [folder / "volcano", f"--kubeconfig={kubeconfig}", "--leader-elect=false"]
        self.process = sandbox.processes.spawn("volcano", ["env", "GOGC=100", *command])

    def step(self):
        assert "ValidatingAdmissionPolicy 'closeknit" not in self.process.output()
