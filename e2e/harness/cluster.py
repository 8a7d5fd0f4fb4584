"""A client for any cluster, given its kubeconfig, and ways to wait on it."""

import json
import os
import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack, closing
from http.client import HTTPConnection
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, TypeVar

from closeknit.sandbox import ApiError, Object, SandboxError, ensure_binaries
from closeknit.sandbox.binaries import HELM, ensure_bundle
from closeknit.sandbox.client import Client
from closeknit.sandbox.connection import JSON
from closeknit.sandbox.serve import CLOSEKNIT
from harness.isolation import Command
from harness.programs import run

if TYPE_CHECKING:
    from harness.machine import Machine

T = TypeVar("T")


def wait_until(
    probe: Callable[[], T | None], what: str, timeout: float = 240, despite_errors: bool = False
) -> T:
    """Poll until `probe` gives something true, and return that."""
    deadline = time.monotonic() + timeout
    while True:
        cause = None
        try:
            if result := probe():
                return result
        except (SandboxError, OSError) as error:
            if not despite_errors:
                raise
            cause = error
        if time.monotonic() > deadline:
            raise SandboxError(f"waited {timeout:g} s for {what}") from cause
        time.sleep(0.5)


def condition(obj: Object, kind: str) -> Object:
    """The object's condition of that type, or an empty dict."""
    conditions = obj.get("status", {}).get("conditions", ())
    return next((each for each in conditions if each["type"] == kind), {})


def is_true(obj: Object, kind: str) -> bool:
    return condition(obj, kind).get("status") == "True"


def is_ready(obj: Object) -> bool:
    return is_true(obj, "Ready") and "deletionTimestamp" not in obj["metadata"]


class _ProxyConnection:
    """Requests through `kubectl proxy`, which knows every way in which a kubeconfig signs in."""

    def __init__(self, address: Path) -> None:
        self._address = address

    def request(
        self,
        method: str,
        path: str,
        body: object = None,
        *,
        content_type: str = JSON,
        accept: str = JSON,
    ) -> Any:
        with closing(HTTPConnection("localhost")) as link:
            link.sock = socket.socket(socket.AF_UNIX)
            link.sock.settimeout(90)
            link.sock.connect(str(self._address))
            payload = None if body is None else json.dumps(body)
            link.request(method, path, payload, {"Content-Type": content_type, "Accept": accept})
            response = link.getresponse()
            text = response.read().decode()
        if response.status >= 400:
            raise ApiError(response.status, text)
        return json.loads(text)


class Cluster(Client):
    """Use it in a `with` block. `prefix` is a command that enters the cluster's network."""

    def __init__(
        self,
        kubeconfig: Path,
        prefix: Command = (),
        machines: Mapping[str, "Machine"] | None = None,
    ) -> None:
        super().__init__()
        self.kubeconfig = kubeconfig
        self.prefix = prefix
        self.machines = machines or {}
        """The nodes that the suite has started itself, by name."""
        self._kubectl = ensure_binaries() / "kubectl"
        self._helm = ensure_bundle(HELM) / "helm"
        self._cleanup = ExitStack()

    def __enter__(self) -> Self:
        private = Path(self._cleanup.enter_context(tempfile.TemporaryDirectory()))
        self._environment = {
            **{name: value for name, value in os.environ.items() if not _diverts(name)},
            "KUBECONFIG": str(self.kubeconfig),
            "KUBECACHEDIR": str(private),
            "KUBERC": "off",
            **({"NO_PROXY": "*"} if self.prefix else {}),
        }
        address = private / "proxy"
        proxy = subprocess.Popen(
            [*self.prefix, self._kubectl, "proxy", f"--unix-socket={address}"],
            env=self._environment,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,  # It is still needed to clean up after Ctrl-C.
        )
        self._cleanup.callback(_stop_group, proxy)
        self.connection = _ProxyConnection(address)  # type: ignore[assignment]
        wait_until(lambda: address.exists() or proxy.poll() is not None, "kubectl proxy")
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def kubectl(self, *arguments: str | Path) -> str:
        return self.run(self._kubectl, *arguments)

    def helm(self, *arguments: str | Path) -> str:
        return self.run(self._helm, *arguments)

    def closeknit(self, *arguments: str | Path) -> str:
        """Run this checkout's `closeknit` command."""
        return self.run(*CLOSEKNIT, *arguments)

    def run(self, *command: str | Path) -> str:
        """Run a command whose current kubeconfig is this cluster's."""
        return run(*self.prefix, *command, env=self._environment)


def _diverts(variable: str) -> bool:
    """Whether it could point a command at another cluster or namespace."""
    return variable.startswith(("KUBE", "HELM_", "CLOSEKNIT_NAMESPACE"))


def _stop_group(process: "subprocess.Popen[bytes]") -> None:
    if process.poll() is None:
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()
