"""The node agent's periodic calls to nvidia-smi."""

import asyncio
from contextlib import suppress

from closeknit.errors import InputError
from closeknit.health import nvlink, smi, smi_checks
from closeknit.health.findings import Finding
from closeknit.model import Verdict

TIMEOUT = 60.0


class Probes:
    """Runs nvidia-smi with a timeout, and remembers NVLink error counters between runs."""

    def __init__(self, program: str, timeout: float = TIMEOUT) -> None:
        self._program = program
        self._timeout = timeout
        self.gpus: list[smi.Gpu] = []
        """The GPUs that the last run found."""
        self._counters: list[nvlink.GpuLinks] = []
        self._last: asyncio.subprocess.Process | None = None

    async def run(self) -> tuple[list[Finding], list[Finding]]:
        """What is wrong now, and the link errors that are new since the last run."""
        state: list[Finding] = []
        self.gpus = []
        try:
            report = await self._ask("-q", "-x")
            state += smi_checks.failure_findings(report.splitlines())
            self.gpus = gpus = smi.read_xml(report) if smi.XML_ROOT in report or not state else []
            state += smi_checks.gpu_findings(gpus)
            # MIG turns NVLink off, and a machine with one GPU is given no links.
            if len(gpus) < 2 or any(map(smi_checks.uses_mig, gpus)):
                return state, []
            state += nvlink.status_findings(await self._links("--status"))
            return state, self._new_errors(await self._links("--errorcounters"))
        except (InputError, OSError) as error:
            return [*state, smi_checks.finding("failed", None, Verdict.SUSPECT, str(error))], []

    async def matrix(self) -> str:
        """What `nvidia-smi topo -m` prints, or nothing: `run` reports a failure to answer."""
        try:
            return await self._ask("topo", "-m")
        except OSError:
            return ""

    def _new_errors(self, counters: list[nvlink.GpuLinks]) -> list[Finding]:
        """The first reading is only a baseline: its errors may be months old."""
        earlier, self._counters = self._counters or counters, counters
        return list(nvlink.counter_findings(counters, earlier))

    async def _links(self, flag: str) -> list[nvlink.GpuLinks]:
        return nvlink.read_links((await self._ask("nvlink", flag)).splitlines())

    async def _ask(self, *arguments: str) -> str:
        hung = TimeoutError(f"it gave no answer in {self._timeout:g} s")
        # A process that is stuck in the driver cannot be killed, and more would only pile up.
        if self._last and self._last.returncode is None:
            raise hung
        self._last = process = await asyncio.create_subprocess_exec(
            self._program,
            *arguments,
            stdin=asyncio.subprocess.DEVNULL,
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.STDOUT,
        )
        try:
            output, _ = await asyncio.wait_for(process.communicate(), self._timeout)
        except TimeoutError:
            raise hung from None
        finally:
            if process.returncode is None:
                with suppress(ProcessLookupError, TimeoutError):
                    process.kill()
                    await asyncio.wait_for(process.wait(), 1)
        return output.decode(errors="replace")
