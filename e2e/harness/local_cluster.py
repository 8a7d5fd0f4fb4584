"""A cluster of real kubelets on this machine, all inside namespaces that end with their owner."""

import fcntl
import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from closeknit.sandbox import SandboxError, ensure_binaries
from closeknit.sandbox.binaries import ensure_bundle
from harness import control_plane
from harness.cluster import Cluster, wait_until
from harness.images import Image
from harness.isolation import Cgroup
from harness.machine import Machine, make_disk
from harness.programs import NODE, WORK, ensure_container_runtime
from harness.site import usable_nodes

NODES = ("system-1", "system-2", "worker-1", "worker-2", "worker-3", "worker-4")
FOLDER = WORK / "cluster"


@contextmanager
def work_folder() -> Iterator[None]:
    """Keeps a second run in the same checkout from deleting the first one's files."""
    WORK.mkdir(parents=True, exist_ok=True)
    with (WORK / "lock").open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise SandboxError(f"another run is using {WORK}") from None
        yield


def ensure_programs() -> list[Path]:
    """The folders that hold the programs of the control plane and of the nodes."""
    kubernetes = [ensure_binaries(), ensure_bundle(NODE)]
    runtime = ensure_container_runtime()
    return [*kubernetes, runtime / "bin", runtime / "sbin"]


@contextmanager
def local_cluster(images: Iterable[Image]) -> Iterator[Cluster]:
    path = ensure_programs()
    shutil.rmtree(FOLDER, ignore_errors=True)
    FOLDER.mkdir(mode=0o700)
    group = f"closeknit-e2e-{os.getpid()}-"
    with ExitStack() as cleanup:
        cleanup.callback(_remove_disks)
        plane = control_plane.start(FOLDER, Cgroup.removed_after(f"{group}*"), path, NODES)
        cleanup.callback(plane.stop)
        disk = make_disk(FOLDER / "template", path, images)
        machines = {}
        for number, name in enumerate(NODES, 1):
            kubeconfig = control_plane.kubeconfig_of(FOLDER, name)
            machines[name] = machine = Machine(
                FOLDER / name, number, plane, kubeconfig, Cgroup(group + name), path, disk
            )
            cleanup.callback(machine.power_off)
            machine.power_on()

        admin = control_plane.kubeconfig_of(FOLDER, "admin")
        wait_until((FOLDER / "apiserver.key").exists, "the API server's certificate")
        cluster = cleanup.enter_context(Cluster(admin, plane.entered, machines))
        wait_until(
            lambda: len(usable_nodes(cluster)) == len(NODES),
            f"the nodes to be ready (their logs are in {FOLDER})",
            despite_errors=True,
        )
        yield cluster


def _remove_disks() -> None:
    """The logs stay."""
    for folder in (FOLDER / "etcd", *FOLDER.glob("*/lib")):
        shutil.rmtree(folder, ignore_errors=True)
