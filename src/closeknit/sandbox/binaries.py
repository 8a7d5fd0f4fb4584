"""The control plane's programs: installed from conda-forge on first use, then cached.

The cache folder appears in one rename, so it is either absent or complete.
"""

import os
import platform
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

from closeknit.sandbox.errors import Unavailable

KUBERNETES = "1.34.3"
ETCD = "3.4.16"
PROGRAMS = ("etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler", "kubectl")

BIN_VARIABLE = "CLOSEKNIT_SANDBOX_BIN"
CHANNEL_VARIABLE = "CLOSEKNIT_SANDBOX_CHANNEL"

_DOWNLOAD = (sys.executable, "-P", "-m", "closeknit.sandbox.download")


class Bundle(NamedTuple):
    """A set of conda packages to install, and the programs to keep from them."""

    folder: str
    title: str
    specs: tuple[str, ...]
    programs: tuple[str, ...]

    def missing_from(self, folder: Path) -> list[str]:
        return [name for name in self.programs if not os.access(folder / name, os.X_OK)]


_CONTROL_PLANE = Bundle(
    f"kubernetes-{KUBERNETES}-etcd-{ETCD}",
    f"Kubernetes {KUBERNETES} and etcd {ETCD}",
    (f"kubernetes-server=={KUBERNETES}", f"kubernetes-client=={KUBERNETES}", f"etcd=={ETCD}"),
    PROGRAMS,
)
HELM = Bundle("helm-4.2.0", "Helm 4.2.0", ("kubernetes-helm==4.2.0",), ("helm",))


def ensure_binaries() -> Path:
    """The folder that holds every one of `PROGRAMS`."""
    if sys.platform == "win32":
        raise Unavailable("the sandbox does not run on Windows itself; use WSL")
    if chosen := os.environ.get(BIN_VARIABLE):
        folder = Path(chosen).absolute()
        if missing := _CONTROL_PLANE.missing_from(folder):
            raise Unavailable(f"{BIN_VARIABLE} is {chosen}, which lacks {', '.join(missing)}")
        return folder
    return ensure_bundle(_CONTROL_PLANE)


def ensure_bundle(bundle: Bundle) -> Path:
    """The folder of its programs, in the cache."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").absolute()
    prefix = cache / "closeknit" / f"{bundle.folder}-{platform.machine()}"
    if bundle.missing_from(prefix / "bin"):
        try:
            _install(bundle, prefix)
        except OSError as error:
            raise Unavailable(
                f"cannot write to {prefix.parent} (XDG_CACHE_HOME moves it): {error}"
            ) from error
    return prefix / "bin"


def _install(bundle: Bundle, prefix: Path) -> None:
    import fcntl  # Absent on Windows, where this module must still import.

    if find_spec("rattler") is None:
        raise Unavailable(
            f"downloading {bundle.title} needs closeknit's `sandbox` extra: "
            f"run `{sys.executable} -m pip install py-rattler`"
        )
    prefix.parent.mkdir(parents=True, exist_ok=True)
    with (prefix.parent / "install.lock").open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            print("Waiting for another process to finish installing.", file=sys.stderr)
            fcntl.flock(lock, fcntl.LOCK_EX)
        if not bundle.missing_from(prefix / "bin"):
            return
        staging = prefix.parent / "staging"
        for leftover in (staging, prefix):
            shutil.rmtree(leftover, ignore_errors=True)
        try:
            _stage(bundle, staging, prefix, lock.fileno()).rename(prefix)
        finally:
            shutil.rmtree(staging, ignore_errors=True)


def _stage(bundle: Bundle, staging: Path, home: Path, lock: int) -> Path:
    channel = os.environ.get(CHANNEL_VARIABLE) or "conda-forge"
    prefix = staging / "prefix"
    print(f"Installing {bundle.title} from {channel}, once.", file=sys.stderr)
    done = subprocess.run(
        [*_DOWNLOAD, channel, prefix, home, staging / "cache", *bundle.specs],
        stdout=subprocess.PIPE,
        text=True,
        pass_fds=[lock],  # Held until the download ends, even if this process is killed.
    )
    if done.returncode:
        cause = " ".join(done.stdout.split()) or f"it ended with status {done.returncode}"
        raise Unavailable(f"cannot install {bundle.title} from {channel}: {cause}")
    if missing := bundle.missing_from(prefix / "bin"):
        raise Unavailable(f"{channel} has no {', '.join(missing)} for this platform")
    for program in (prefix / "bin").iterdir():
        if program.name not in bundle.programs:
            program.unlink()
    return prefix
