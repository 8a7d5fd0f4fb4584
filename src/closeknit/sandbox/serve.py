"""`closeknit serve` as a child process of a sandbox."""

import os
import signal
import sys
from collections.abc import Callable, Sequence
from contextlib import closing
from http.client import HTTPConnection, HTTPException
from pathlib import Path

from closeknit.sandbox.processes import LOOPBACK, ProcessGroup, free_port

CLOSEKNIT = (sys.executable, "-m", "closeknit")


class Serve:
    """One `closeknit serve` process. It keeps its ports when it is started again."""

    def __init__(
        self,
        group: ProcessGroup,
        kubeconfig: Path,
        flags: Sequence[str],
        wait_until: Callable[[Callable[[], bool], str], object],
    ) -> None:
        self.port = free_port()
        self.url = f"http://{LOOPBACK}:{self.port}/"
        self.webhook_port = free_port()
        self._wait_until = wait_until
        command = [
            *CLOSEKNIT,
            "serve",
            f"--kubeconfig={kubeconfig}",
            f"--listen={LOOPBACK}:{self.port}",
            f"--webhook-url=https://{LOOPBACK}:{self.webhook_port}",
            *flags,
        ]
        self.process = group.spawn(f"closeknit-{self.port}", command)

    def get(self, path: str) -> tuple[int, str]:
        """The status and body of a page at its `--listen` address."""
        with closing(HTTPConnection(LOOPBACK, self.port, timeout=10)) as link:
            link.request("GET", path)
            response = link.getresponse()
            return response.status, response.read().decode()

    def is_ready(self) -> bool:
        try:
            return self.get("/readyz")[0] == 200
        except (OSError, HTTPException):
            return False

    def wait_ready(self) -> None:
        self._wait_until(self.is_ready, "closeknit serve to be ready")

    def kill(self) -> None:
        self.process.kill()

    def pause(self) -> None:
        self._signal(signal.SIGSTOP)

    def resume(self) -> None:
        self._signal(signal.SIGCONT)

    def _signal(self, number: signal.Signals) -> None:
        if pid := self.process.pid:
            os.kill(pid, number)

    def leads(self) -> bool:
        """Whether it holds the lease, has read the cluster and schedules."""
        try:
            return "\ncloseknit_leader 1" in self.get("/metrics")[1]
        except (OSError, HTTPException):
            return False

    def restart(self) -> None:
        """`kill -9` it if it runs, start it, and wait until it is ready."""
        self.kill()
        self.process.start()
        self.wait_ready()
