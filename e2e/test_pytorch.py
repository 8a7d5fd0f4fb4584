"""Real distributed training: PyTorch on CPUs, with gloo and torchrun."""

import json
import shutil
import time
from itertools import groupby, pairwise
from pathlib import Path

import pytest
from harness.cluster import is_true, wait_until
from harness.programs import PYTORCH
from harness.site import JOBS, node_of

from closeknit.sandbox import objects
from closeknit.sandbox.binaries import ensure_bundle
from closeknit.sandbox.cluster import is_running

CHECKPOINT_EVERY = 10
TORCHRUN = [
    "/opt/pytorch/bin/python3.12",
    "/opt/pytorch/bin/torchrun",
    "--nnodes=2",
    "--node-rank=$(JOB_COMPLETION_INDEX)",
    "--master-addr=train-0.train",
    "/shared/train.py",
]


def training(site, work):
    """A two-rank Job with default settings, and the headless Service that names its pods."""
    shutil.copy(Path(__file__).with_name("train.py"), work)
    job = site.job("train", gpus=4, required=objects.BLOCK)
    pod = job["spec"]["template"]["spec"]
    folders = {
        "pytorch": (ensure_bundle(PYTORCH).parent, "/opt/pytorch"),
        "work": (work, "/shared"),
    }
    pod["subdomain"] = "train"
    pod["volumes"] = [
        {"name": name, "hostPath": {"path": str(host)}} for name, (host, _) in folders.items()
    ]
    pod["containers"][0] |= {
        "command": TORCHRUN,
        "env": [
            {"name": "OMP_NUM_THREADS", "value": "1"},
            {"name": "GLOO_SOCKET_IFNAME", "value": "eth0"},
        ],
        "securityContext": {"runAsUser": 0},
        "volumeMounts": [{"name": name, "mountPath": path} for name, (_, path) in folders.items()],
    }
    spec = {
        "clusterIP": "None",
        "selector": {"job-name": "train"},
        "publishNotReadyAddresses": True,
    }
    meta = {"name": "train", "namespace": JOBS}
    return {"apiVersion": "v1", "kind": "Service", "metadata": meta, "spec": spec}, job


def runs_in(work):
    """The steps that each start of the training has taken."""
    text = (work / "steps").read_text() if (work / "steps").exists() else ""
    steps = map(json.loads, text.split("\n")[:-1])
    return [list(run) for _, run in groupby(steps, lambda step: step["run"])]


def next_run(work, after):
    """The steps of the first run that began after that time, once it has saved a checkpoint."""

    def saved():
        later = (run for run in runs_in(work) if run[0]["run"] > after)
        return next((run for run in later if len(run) > CHECKPOINT_EVERY + 2), None)

    return wait_until(saved, "training", timeout=420)


@pytest.mark.long
@pytest.mark.parametrize("rank", [0, 1])
def test_training_survives_a_power_cut_and_a_preemption(machines, site, tmp_path, rank):
    cluster = site.cluster
    site.make_queue(gpus=8)
    cluster.apply(training(site, tmp_path))
    next_run(tmp_path, after=0)

    lost = node_of(site.wait_running("train")[rank])
    machines[lost].power_off()
    cut = time.time()
    resumed = next_run(tmp_path, after=cut)
    print(f"Training resumed {resumed[0]['time'] - cut:.0f} s after the power cut.")
    site.wait_running("train", avoiding=(lost,))
    assert "Swapped" in site.events("train")

    site.run(site.job("urgent", gpus=4, priority_class="urgent"))
    assert is_true(site.workload("train"), "Preempted")
    wait_until(lambda: not any(map(is_running, site.pods("train"))), "training to stop")
    freed = time.time()
    cluster.delete("Job", "urgent", JOBS)
    next_run(tmp_path, after=freed)

    (tmp_path / "finish").touch()
    wait_until(lambda: is_true(cluster.get("Job", "train", JOBS), "Complete"), "the job's end")
    wait_until(lambda: is_true(site.workload("train"), "Finished"), "the Workload's end")

    runs = runs_in(tmp_path)
    for earlier, later in pairwise(runs):
        assert 0 <= earlier[-1]["step"] + 1 - later[0]["step"] <= CHECKPOINT_EVERY
        losses = {step["step"]: step["loss"] for step in earlier}
        assert all(step["loss"] == losses.get(step["step"], step["loss"]) for step in later)
        assert later[0]["loss"] < runs[0][0]["loss"] / 2
