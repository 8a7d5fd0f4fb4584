"""The namespaces and cgroups that keep a local cluster apart from the machine."""

import json
import os
import shutil
import subprocess
import sys
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TypeAlias

from closeknit.sandbox import SandboxError, Unavailable

Command: TypeAlias = Sequence[str | Path]

_CGROUPS = Path("/sys/fs/cgroup")
_CONTROLLERS = {"blkio", "cpu", "cpuacct", "cpuset", "devices", "freezer", "memory", "pids"}
_TOOLS = ("apt-get", "dpkg-deb", "ip", "mount", "nsenter", "unshare")
_KINDS = ("--mount", "--pid", "--uts", "--ipc")
_JOIN = """
while [ "$1" != -- ]; do echo $$ >"$1/cgroup.procs" || exit; shift; done
exec unshare --cgroup "$@"
"""
_REMOVE_AFTER = """
pattern=$1 homes=$2; shift 2
"$@"
find $homes -depth -type d -path "$pattern" -delete
"""


def check_machine() -> None:
    """Raises Unavailable, with the reason, where a local cluster cannot run."""
    if sys.platform != "linux" or os.geteuid() != 0:
        raise Unavailable("starting real kubelets takes root on Linux")
    if missing := [tool for tool in _TOOLS if not shutil.which(tool)]:
        raise Unavailable(f"starting real kubelets takes {', '.join(missing)}")
    writable = [name for name, path in _own_cgroups().items() if os.access(path, os.W_OK)]
    if missing := sorted(_CONTROLLERS - set(",".join(writable).split(","))):
        raise Unavailable(f"starting real kubelets takes cgroup v1 with {', '.join(missing)}")
    trial = subprocess.run(
        ["unshare", *_KINDS, "--net", "--cgroup", "--fork", "true"], capture_output=True, text=True
    )
    if trial.returncode:
        raise Unavailable(f"starting real kubelets takes namespaces: {trial.stderr.strip()}")


def _own_cgroups() -> dict[str, Path]:
    """This process's folder in each cgroup v1 hierarchy, by a name such as `cpu,cpuacct`."""
    lines = (line.split(":", 2) for line in Path("/proc/self/cgroup").read_text().splitlines())
    return {
        name: _CGROUPS / name / path.lstrip("/")
        for _, name, path in lines
        if _CONTROLLERS & set(name.split(","))
    }


class Cgroup:
    """A cgroup beneath the caller's own, whose limits therefore still apply."""

    def __init__(self, name: str) -> None:
        self._folders = {hierarchy: own / name for hierarchy, own in _own_cgroups().items()}
        for folder in self._folders.values():
            folder.mkdir()
            for setting in ("cpuset.cpus", "cpuset.mems"):  # A new cpuset has neither.
                if (folder / setting).exists():
                    (folder / setting).write_text((folder.parent / setting).read_text())

    def joined(self) -> Command:
        """A prefix that runs a command in this cgroup, which it sees as the root."""
        return ["sh", "-c", _JOIN, "sh", *self._folders.values(), "--"]

    def mounts(self) -> list[Command]:
        """The commands that hide all other cgroups from a process that has joined this one."""
        commands: list[Command] = [tmpfs(_CGROUPS)]
        for hierarchy in self._folders:
            options = f"{hierarchy},X-mount.mkdir"
            commands.append(["mount", "-t", "cgroup", "-o", options, "none", _CGROUPS / hierarchy])
        return commands

    @staticmethod
    def removed_after(pattern: str) -> Command:
        """A prefix that runs a command, and then removes the caller's cgroups that match."""
        # It is a process of its own, so that it also does this when the caller has been killed.
        homes = " ".join(map(str, _own_cgroups().values()))
        return ["sh", "-c", _REMOVE_AFTER, "sh", f"*/{pattern}", homes]


def tmpfs(path: str | Path) -> Command:
    return ["mount", "-t", "tmpfs", "none", path]


class Host:
    """Services in mount, pid, UTS and IPC namespaces of their own, with their logs in `folder`.

    `prefix` is a command that gives them their network namespace, and perhaps more.
    """

    def __init__(
        self,
        folder: Path,
        prefix: Command,
        path: Iterable[Path],
        setup: Iterable[Command],
        services: Mapping[str, Command],
    ) -> None:
        plan = folder / "plan.json"
        plan.write_text(json.dumps({"setup": list(setup), "services": services}, default=str))
        init = [sys.executable, "-I", "-S", str(Path(__file__).with_name("init.py")), str(plan)]
        with (folder / "init.log").open("w") as log:
            self._process = subprocess.Popen(
                [*prefix, "unshare", *_KINDS, "--fork", "--kill-child", *init],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
                env={"PATH": os.pathsep.join([*map(str, path), os.environ["PATH"]]), "GOGC": "200"},
                start_new_session=True,  # Ctrl-C reaches the owner alone.
            )
        assert self._process.stdout
        pid = self._process.stdout.readline().strip()
        if not pid:
            self.stop()
            raise SandboxError(f"{folder.name} did not start:\n{(folder / 'init.log').read_text()}")
        self.entered: Command = ["nsenter", f"--target={pid}", *_KINDS, "--net"]
        """A prefix that runs a command on this host, from the pid namespace around it."""

    def stop(self) -> None:
        """Kill all of its processes at once, and wait until they have gone."""
        if self._process.returncode is None:
            self._process.communicate()
