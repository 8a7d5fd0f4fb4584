"""The programs that the suite downloads, and how it runs a command."""

import shlex
import shutil
import subprocess
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from closeknit.sandbox import SandboxError
from closeknit.sandbox.binaries import KUBERNETES, Bundle

CHECKOUT = Path(__file__).resolve().parents[2]
WORK = CHECKOUT / "build" / "e2e"
"""Holds the images, and the last cluster's files and logs."""

NODE = Bundle(
    f"node-{KUBERNETES}",
    f"the kubelet {KUBERNETES}, CNI plugins and CoreDNS",
    (f"kubernetes-node=={KUBERNETES}", "cni-plugins==1.3.0", "coredns==1.8.4"),
    ("kubelet", "coredns"),
)
BUILDAH = Bundle(
    "buildah-1.43.0", "Buildah 1.43.0", ("buildah==1.43.0", "libsqlite", "netavark"), ("buildah",)
)
PYTORCH = Bundle(
    "pytorch-2.9.1",
    "PyTorch 2.9.1 for CPUs",
    ("python 3.12.*", "pytorch ==2.9.1 cpu_generic*", "numpy"),
    ("python3.12", "torchrun", "torch_shm_manager"),
)


def run(*command: str | Path, env: Mapping[str, str] | None = None, timeout: float = 600) -> str:
    """Returns the command's standard output. A failure raises an error with all that it printed."""
    done = subprocess.run(
        command, stdin=subprocess.DEVNULL, env=env, capture_output=True, text=True, timeout=timeout
    )
    if done.returncode:
        spelled = shlex.join(map(str, command))
        raise SandboxError(f"{spelled} exited with {done.returncode}:\n{done.stdout}{done.stderr}")
    return done.stdout


def unpack_debian_packages(folder: Path, *packages: str) -> None:
    """Unpack packages, with all that they depend on, from the machine's own apt sources.

    Nothing is installed, so no service starts and no package's script runs.
    """
    archives, lists = WORK / "apt" / "archives", WORK / "apt" / "lists"
    for leftover in (folder, archives):
        shutil.rmtree(leftover, ignore_errors=True)
    for each in (archives, lists):
        (each / "partial").mkdir(parents=True, exist_ok=True)
    settings = {
        "Dir::State::status": "/dev/null",  # As if the machine had no package yet.
        "Dir::State::lists": lists,
        "Dir::Cache": archives,
        "Dir::Cache::archives": archives,
        "Debug::NoLocking": "true",
        "Acquire::Retries": 3,
    }
    options = [f"-o{key}={value}" for key, value in settings.items()]
    with suppress(SandboxError):  # A source that is down may not be one that is needed.
        run("apt-get", "update", *options)
    run(
        "apt-get",
        "install",
        "-y",
        "--download-only",
        "--no-install-recommends",
        *options,
        *packages,
    )
    for archive in archives.glob("*.deb"):
        run("dpkg-deb", "--extract", archive, folder)
    shutil.rmtree(archives)


def ensure_container_runtime() -> Path:
    """The folder with containerd and runc, which is not on conda-forge."""
    folder = WORK / "containerd"
    if not folder.exists():
        unpack_debian_packages(staging := WORK / "staging", "containerd", "runc")
        staging.rename(folder)
    return folder / "usr"
