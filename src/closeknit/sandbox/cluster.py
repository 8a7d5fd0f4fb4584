"""The sandbox itself: starts, steers and stops a local cluster."""

import subprocess
import time
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from itertools import groupby
from pathlib import Path
from typing import Self, TypeVar

from closeknit.sandbox.binaries import ensure_binaries
from closeknit.sandbox.client import STRATEGIC_PATCH, Client, Object, objects_in
from closeknit.sandbox.connection import Connection
from closeknit.sandbox.control_plane import ControlPlane
from closeknit.sandbox.errors import ApiError, SandboxError
from closeknit.sandbox.kubelet import Kubelet
from closeknit.sandbox.processes import Process, ProcessGroup
from closeknit.sandbox.serve import CLOSEKNIT, Serve
from closeknit.sandbox.sweep import sweep

T = TypeVar("T")

_CRD = "CustomResourceDefinition"
_START_TIMEOUT = 120.0


class Sandbox(Client):
    """A local Kubernetes cluster with stand-in nodes, and a client for it.

    Use it in a `with` block, or call `start` and `stop`.
    """

    def __init__(
        self, *, controller_manager: bool = True, scheduler: bool = True, kubelet: bool = True
    ) -> None:
        super().__init__()
        self._wants_controller_manager = controller_manager
        self._wants_scheduler = scheduler
        self._wants_kubelet = kubelet
        self._cleanup = ExitStack()
        self.controller_manager: Process | None = None
        self._serves: list[Serve] = []
        self.has_crds = False

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(self, *_: object) -> None:
        self.stop()

    def start(self) -> Self:
        binaries = ensure_binaries()
        try:
            self._start(binaries)
        except BaseException:
            self.stop()
            raise
        return self

    def stop(self) -> None:
        self._cleanup.close()

    def _start(self, binaries: Path) -> None:
        self.processes = ProcessGroup()
        self._cleanup.callback(self.processes.close)
        self.kubeconfig = self.processes.kubeconfig
        self.kubectl_path = binaries / "kubectl"
        self.plane = plane = ControlPlane(binaries, self.processes)
        self.url = plane.url
        plane.start_etcd()
        self.api_server = plane.start_api_server()
        plane.write_kubeconfig(self.kubeconfig, plane.token)
        self.connection = Connection(plane.port, plane.certificate, plane.token)
        self._cleanup.callback(self.connection.close)
        self._wait_for_api_server()
        if self._wants_controller_manager:
            self.controller_manager = plane.start_controller_manager()
        if self._wants_scheduler:
            plane.start_scheduler()
        self.kubelet = Kubelet(self)
        if self._wants_kubelet:
            self._cleanup.callback(self.kubelet.stop)
            self.kubelet.start()

    def _wait_for_api_server(self) -> None:
        def is_ready() -> bool:
            try:
                self.connection.request("GET", "/readyz")
                self.connection.request("GET", "/api/v1/namespaces/default")
            except (OSError, ApiError):
                return False
            return True

        self.wait_until(is_ready, "the API server", _START_TIMEOUT)

    def restart_api_server(self) -> None:
        """`kill -9` it if it runs, and start it on the same port. Every watch breaks."""
        self.api_server.kill()
        self.api_server.start()
        self._wait_for_api_server()

    def wait_until(
        self, probe: Callable[[], T | None], what: str = "a condition", timeout: float = 60.0
    ) -> T:
        """Poll until `probe` gives something true, and return that. A crash ends the wait."""
        deadline = time.monotonic() + timeout
        pause = 0.02
        while not (result := probe()):
            self.processes.check()
            if time.monotonic() > deadline:
                logs = "".join(f"\n{serve.process.output(15)}" for serve in self._serves)
                raise SandboxError(f"waited {timeout:g} s for {what}{logs}")
            time.sleep(pause)
            pause = min(pause * 1.5, 0.2)
        return result

    def wait_running(self, job: str, count: int, namespace: str = "default") -> list[Object]:
        """The Job's running pods, once there are exactly `count` of them."""

        def running() -> list[Object] | None:
            pods = [pod for pod in self.pods(job, namespace) if is_running(pod)]
            return pods if len(pods) == count else None

        return self.wait_until(running, f"{count} running pods of {namespace}/{job}")

    def apply(self, *sources: Object | Iterable[Object] | str) -> list[Object]:
        """Any CRDs among them are served before what follows them is applied."""
        applied: list[Object] = []
        for are_crds, run in groupby(objects_in(*sources), lambda obj: obj["kind"] == _CRD):
            applied += (made := super().apply(run))
            if are_crds:
                self._wait_served(made)
        return applied

    def _wait_served(self, crds: Iterable[Object]) -> None:
        kinds = {(crd["spec"]["group"], crd["spec"]["names"]["kind"]) for crd in crds}
        self.wait_until(
            lambda: kinds <= {(each.group, each.kind) for each in self.discover()},
            "the CRDs to be served",
        )
        # Left alone, the garbage collector would notice new kinds up to 30 s later.
        if self.controller_manager:
            self.controller_manager.kill()
            self.controller_manager.start()

    def set_node_ready(self, node: str, status: str) -> None:
        """`True`, `False` or `Unknown`. No taint follows, as no node controller runs."""
        patch = {"status": {"conditions": [{"type": "Ready", "status": status}]}}
        self.patch("Node", node, patch, subresource="status", content_type=STRATEGIC_PATCH)

    def kubeconfig_for(self, account: str, namespace: str = "default") -> Path:
        """A kubeconfig with the rights of a ServiceAccount that exists."""
        path = self.resource("ServiceAccount").path(namespace, account, "token")
        token = self.connection.request("POST", path, {"spec": {}})["status"]["token"]
        kubeconfig = self.processes.folder / f"kubeconfig_{namespace}_{account}"
        self.plane.write_kubeconfig(kubeconfig, token, namespace)
        return kubeconfig

    def kubectl(self, *arguments: str | Path, stdin: str = "") -> str:
        return self._run(self.kubectl_path, *arguments, stdin=stdin)

    def closeknit(self, *arguments: str | Path, stdin: str = "") -> str:
        """Run a closeknit command whose current kubeconfig is the sandbox's."""
        return self._run(*CLOSEKNIT, *arguments, stdin=stdin)

    def _run(self, *command: str | Path, stdin: str) -> str:
        done = subprocess.run(
            command, input=stdin, env=self.processes.environment, capture_output=True, text=True
        )
        if done.returncode:
            spelled = " ".join(map(str, command))
            raise SandboxError(f"{spelled} exited with status {done.returncode}:\n{done.stderr}")
        return done.stdout

    def install_crds(self) -> None:
        if not self.has_crds:
            self.apply(self.closeknit("manifests", "--crds"))
            self.has_crds = True

    def serve(self, *flags: str, kubeconfig: Path | None = None, wait: bool = True) -> Serve:
        """Apply the CRDs and run the controller, until `reset` or `stop`."""
        self.install_crds()
        serve = Serve(self.processes, kubeconfig or self.kubeconfig, flags, self.wait_until)
        self._serves.append(serve)
        if wait:
            serve.wait_ready()
        return serve

    def reset(self) -> None:
        """Stop every controller, end every hold, and delete every object but the CRDs."""
        while self._serves:
            self._serves.pop().kill()
        if self.api_server.pid is None:
            self.restart_api_server()
        self.kubelet.release_all()
        sweep(self)


def is_running(pod: Object) -> bool:
    return pod["status"]["phase"] == "Running" and "deletionTimestamp" not in pod["metadata"]
