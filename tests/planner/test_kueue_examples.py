"""Kueue's published examples, each planned with the queues that its page sets up.

`CLOSEKNIT_KUEUE_CHECKOUT` is the path of Kueue's source.
"""

import json
import os
from fnmatch import fnmatch
from pathlib import Path

import pytest

import closeknit
from closeknit.apis.keys import QUEUE
from closeknit.sandbox import objects

CHECKOUT = os.environ.get("CLOSEKNIT_KUEUE_CHECKOUT")
EXAMPLES = Path(CHECKOUT or "", "site/static/examples")
pytestmark = pytest.mark.skipif(not CHECKOUT, reason="CLOSEKNIT_KUEUE_CHECKOUT is not set")

LEFT_OUT = (
    *("multikueue/*", "visibility/*", "admin/concurrent-*"),  # Unsupported features.
    *("dra/*-capacity-*", "dra/*-counter-*", "*-hami.yaml"),  # Shared GPUs.
    "pod-based-workloads/*",  # Other projects' workflow tools.
    *("sample-*-policy*", "tas/kind-*", "*-code-sample.yaml"),  # They hold nothing for Kueue.
)
SETUPS = {
    "admin/shared-quota-*": "admin/shared-quota-setup.yaml",
    "admission-fs/*": "admission-fs/admission-fair-sharing-setup.yaml",
    "dra/*": "dra/sample-dra-queues.yaml",
    "getting-started/*": "getting-started/quick-start-setup.yaml",
    "provisioning/*": "provisioning/provisioning-setup.yaml",
    "*tas*": "tas/sample-gpu-queues.yaml",
    "*": "admin/single-clusterqueue-setup.yaml",
}
PROVIDER = "cloud.provider.com"
DRA = "resource.k8s.io/v1"
DRIVER = "gpu.example.com"


def examples():
    found = (str(path.relative_to(EXAMPLES)) for path in EXAMPLES.rglob("*.yaml"))
    return sorted(name for name in found if not any(fnmatch(name, each) for each in LEFT_OUT))


def manifest(version, kind, name, **spec):
    return {"apiVersion": version, "kind": kind, "metadata": {"name": name}, "spec": spec}


def surroundings(name):
    """Nodes, devices, and the settings that an example's page puts in Kueue's Configuration."""
    resources = {"deviceClassMappings": [{"name": "example.com/gpu", "deviceClassNames": [DRIVER]}]}
    if "shared-quota" in name:
        resources["transformations"] = [{"input": "cpu", "outputs": {"cpu_credits": 1}}]
    settings = {"resources": resources, "admissionFairSharing": {"usageHalfLifeTime": "168h"}}
    yield manifest("closeknit.dev/v1alpha1", "SchedulerPolicy", "default", **settings)
    yield manifest(DRA, "DeviceClass", DRIVER, extendedResourceName="example.com/gpu")
    if "jobset-tas" in name:
        yield objects.kueue("LocalQueue", "user-queue", spec={"clusterQueue": "tas-cluster-queue"})
    for number in range(8):
        node = f"n{number}"
        labels = {f"{PROVIDER}/node-group": "tas-group", "node-type": "on-demand"}
        labels |= {f"{PROVIDER}/topology-block": "b", f"{PROVIDER}/topology-rack": f"r{number % 2}"}
        yield objects.node(node, labels, 8)
        pool, devices = {"name": node, "generation": 1}, [{"name": "gpu-0"}]
        yield manifest(
            DRA, "ResourceSlice", node, driver=DRIVER, nodeName=node, pool=pool, devices=devices
        )


@pytest.mark.parametrize("name", examples())
def test_an_example_is_honoured(name, tmp_path):
    text = (EXAMPLES / name).read_text()
    setup = next(each for pattern, each in SETUPS.items() if fnmatch(name, pattern))
    files = [name, setup] if QUEUE in text else [name]
    path = tmp_path / "cluster.json"
    path.write_text(
        json.dumps({"apiVersion": "v1", "kind": "List", "items": [*surroundings(name)]})
    )
    plan = closeknit.plan(path, *(EXAMPLES / each for each in files))
    # One example is a fragment, which names checks that it does not define.
    assert [each for each in plan.warnings if "cluster-queue-2" not in each] == []
    assert bool(plan.workloads) == (QUEUE in text)
    for each in plan.workloads:
        if name.startswith("provisioning/"):
            assert "waits for AdmissionCheck" in each.message
        else:
            assert each.state == "admitted" and each.pods, each.message
