"""The child processes of one sandbox and their private folder, none of which outlives it."""

import os
import shutil
import socket
import subprocess
import sys
import tempfile
from collections import deque
from collections.abc import Sequence
from pathlib import Path

from closeknit.sandbox.errors import SandboxError

LOOPBACK = "127.0.0.1"
NO_FSYNC = "ETCD_UNSAFE_NO_FSYNC"
PROGRESS_INTERVAL = "ETCD_EXPERIMENTAL_WATCH_PROGRESS_NOTIFY_INTERVAL"
"""These two are the only variables of etcd that a sandbox takes from its owner."""

_MAX_RESERVED = 100 if sys.platform == "linux" else 0

_given_ports: set[int] = set()
_reserved: deque[socket.socket] = deque()
"""Linux lets a server listen on a port that is only bound, but gives it to nobody by chance."""


def free_port() -> int:
    """A loopback port that is free now, and that this process has not been given before."""
    while True:
        _reserved.append(probe := socket.socket())
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        probe.bind((LOOPBACK, 0))
        port: int = probe.getsockname()[1]
        if len(_reserved) > _MAX_RESERVED:
            _reserved.popleft().close()
        if port not in _given_ports:
            _given_ports.add(port)
            return port


class Process:
    """One program, which can be stopped and started again. Its output is added to its log."""

    def __init__(self, name: str, command: Sequence[str], group: "ProcessGroup") -> None:
        self.name = name
        self.log = group.folder / f"{name}.log"
        self._command = command
        self._group = group
        self._child: subprocess.Popen[bytes] | None = None

    @property
    def pid(self) -> int | None:
        return self._child.pid if self._child else None

    def start(self) -> None:
        if self._child:
            raise SandboxError(f"{self.name} is already running")
        with self.log.open("ab") as log:
            try:
                self._child = subprocess.Popen(
                    self._command,
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    cwd=self._group.folder,
                    env=self._group.environment,
                    process_group=self._group.id,
                )
            except OSError as error:
                raise SandboxError(f"cannot run {self._command[0]}: {error.strerror}") from error

    def kill(self) -> None:
        """SIGKILL, and wait until it has gone."""
        child, self._child = self._child, None
        if child:
            child.kill()
            child.wait()

    def terminate(self, timeout: float = 15.0) -> int:
        """SIGTERM. Returns the exit status."""
        if not self._child:
            raise SandboxError(f"{self.name} is not running")
        try:
            self._child.terminate()
            return self._child.wait(timeout)
        finally:
            self.kill()

    def output(self, last_lines: int | None = None) -> str:
        lines = self.log.read_text(errors="replace").splitlines()
        return "\n".join(lines[-last_lines:] if last_lines else lines)

    def check(self) -> None:
        """Raise if it has ended without being asked to."""
        child = self._child
        if child and child.poll() is not None:
            raise SandboxError(
                f"{self.name} exited with status {child.returncode}:\n{self.output(15)}"
            )


class ProcessGroup:
    """A sandbox's child processes and their folder.

    They are kept apart from the terminal's process group, so Ctrl-C reaches the owner alone.
    """

    def __init__(self) -> None:
        self.folder = Path(tempfile.mkdtemp(prefix="closeknit-sandbox-"))
        self._warden = subprocess.Popen(
            [sys.executable, "-I", "-S", Path(__file__).with_name("warden.py"), self.folder],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            process_group=0,
        )
        self.id = self._warden.pid
        self.kubeconfig = self.folder / "kubeconfig"
        self.environment = {
            **{name: value for name, value in os.environ.items() if not _diverts(name)},
            "KUBECONFIG": str(self.kubeconfig),
            "KUBECACHEDIR": str(self.folder / "kubectl-cache"),
            "KUBERC": "off",
            "TMPDIR": str(self.folder),  # A killed child cannot remove its own files.
            "GOGC": "300",  # Spends memory to spare the API server's time, which bounds a test.
            "ETCD_UNSUPPORTED_ARCH": "arm64",  # etcd 3.4 reads this on ARM only.
        }
        # The API server asks a newer etcd for its revision, but this one must volunteer it.
        self.environment.setdefault(PROGRESS_INTERVAL, "1s")
        self.members: list[Process] = []

    def spawn(self, name: str, command: Sequence[str]) -> Process:
        process = Process(name, command, self)
        self.members.append(process)
        process.start()
        return process

    def check(self) -> None:
        for process in self.members:
            process.check()

    def close(self) -> None:
        # The state is thrown away, so nothing is gained by a graceful stop.
        for process in reversed(self.members):
            process.kill()
        shutil.rmtree(self.folder, ignore_errors=True)
        self._warden.kill()
        self._warden.communicate()


def _diverts(variable: str) -> bool:
    """Whether it could point a child at a proxy, another cluster or another etcd."""
    name = variable.upper()
    if name in (NO_FSYNC, PROGRESS_INTERVAL):
        return False
    return name.endswith("_PROXY") or name.startswith(("KUBE", "ETCD"))
