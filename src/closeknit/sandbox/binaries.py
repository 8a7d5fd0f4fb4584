"""The control plane's programs: installed from conda-forge on first use, then cached.

The cache folder appears in one rename, so it is either absent or complete.
"""

import asyncio
import os
import platform
import shutil
import sys
from importlib.util import find_spec
from pathlib import Path

from closeknit.sandbox.errors import Unavailable

KUBERNETES = "1.34.3"
ETCD = "3.4.16"
PROGRAMS = ("etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler", "kubectl")

BIN_VARIABLE = "CLOSEKNIT_SANDBOX_BIN"
CHANNEL_VARIABLE = "CLOSEKNIT_SANDBOX_CHANNEL"

_SPECS = (f"kubernetes-server=={KUBERNETES}", f"kubernetes-client=={KUBERNETES}", f"etcd=={ETCD}")


def ensure_binaries() -> Path:
    """The folder that holds every one of `PROGRAMS`."""
    if sys.platform == "win32":
        raise Unavailable("the sandbox does not run on Windows itself; use WSL")
    if chosen := os.environ.get(BIN_VARIABLE):
        folder = Path(chosen).absolute()
        if missing := _missing(folder):
            raise Unavailable(f"{BIN_VARIABLE} is {chosen}, which lacks {', '.join(missing)}")
        return folder
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").absolute()
    prefix = cache / "closeknit" / f"kubernetes-{KUBERNETES}-etcd-{ETCD}-{platform.machine()}"
    if _missing(prefix / "bin"):
        try:
            _install(prefix)
        except OSError as error:
            raise Unavailable(
                f"cannot write to {prefix.parent} (XDG_CACHE_HOME moves it): {error}"
            ) from error
    return prefix / "bin"


def _missing(folder: Path) -> list[str]:
    return [name for name in PROGRAMS if not os.access(folder / name, os.X_OK)]


def _install(prefix: Path) -> None:
    import fcntl  # Absent on Windows, where this module must still import.

    if find_spec("rattler") is None:
        raise Unavailable(
            "downloading the control plane needs closeknit's `sandbox` extra: "
            f"run `{sys.executable} -m pip install py-rattler`"
        )
    prefix.parent.mkdir(parents=True, exist_ok=True)
    with (prefix.parent / "install.lock").open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            print("Waiting for another process to install the control plane.", file=sys.stderr)
            fcntl.flock(lock, fcntl.LOCK_EX)
        if not _missing(prefix / "bin"):
            return
        staging = prefix.parent / "staging"
        for leftover in (staging, prefix):
            shutil.rmtree(leftover, ignore_errors=True)
        try:
            _stage(staging).rename(prefix)
        finally:
            shutil.rmtree(staging, ignore_errors=True)


def _stage(staging: Path) -> Path:
    from closeknit.sandbox.download import download

    channel = os.environ.get(CHANNEL_VARIABLE) or "conda-forge"
    prefix = staging / "prefix"
    print(f"Installing Kubernetes {KUBERNETES} and etcd from {channel}, once.", file=sys.stderr)
    try:
        asyncio.run(download(channel, _SPECS, prefix, staging / "cache"))
    except Exception as error:  # rattler's errors share no base class.
        cause = " ".join(str(error).split())
        raise Unavailable(
            f"cannot install Kubernetes {KUBERNETES} and etcd {ETCD} from {channel}: {cause}"
        ) from error
    if missing := _missing(prefix / "bin"):
        raise Unavailable(f"{channel} has no {', '.join(missing)} for this platform")
    for program in (prefix / "bin").iterdir():
        if program.name not in PROGRAMS:
            program.unlink()
    return prefix
