"""The node agent, which follows logs, probes the GPUs and sets its Node's health conditions."""

import asyncio
import logging
import math
import shutil
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path

import msgspec

from closeknit.apis.keys import AGENT_STATE, REPAIRED
from closeknit.errors import InputError
from closeknit.health.conditions import NODES, Condition, NodeView, decode_node, publish
from closeknit.health.findings import tally
from closeknit.health.follow import KMSG, Cursor, Follower, follow
from closeknit.health.logs import finding_in, is_boot
from closeknit.health.memory import Memory
from closeknit.health.probes import Probes
from closeknit.health.smi import Gpu
from closeknit.kube import Client, KubeError, Reflector, connect

log = logging.getLogger(__name__)

_SAVE_EVERY = 300.0
_RETRY = 2.0
_REWRITE_AFTER = 10.0
"""Seconds between writes that only raise a count, so that a storm of errors makes few writes."""
_NO_SMI = (
    "there is no nvidia-smi. To get it, set the chart's agentRuntimeClassName, often to nvidia"
)


@dataclass(frozen=True)
class Settings:
    """The agent's options. Times are in seconds."""

    node: str
    logs: tuple[Path, ...]
    probe_every: float = 60.0
    warnings_last: float = 3600.0
    faults_last: float = math.inf
    poll_every: float = 1.0
    boot_id: Path = Path("/proc/sys/kernel/random/boot_id")
    labels_for: Callable[[list[Gpu], str], Mapping[str, str | None]] | None = None
    """The Node's NVLink labels, given its GPUs and their matrix. A value of None removes one."""


async def run(settings: Settings, kubeconfig: Path | None) -> None:
    """Run the agent until it is cancelled. Raises InputError or KubeError if it cannot start."""
    for path in settings.logs:
        if path != KMSG and (path.is_dir() or not path.exists()):
            raise InputError(f"--log {path}: there is no such file")
    async with connect(kubeconfig) as client:
        body = await client.get(f"{NODES}/{settings.node}")
        if body is None:
            raise InputError(f"--node: the cluster at {client.server} has no Node {settings.node}")
        with ExitStack() as files:
            await _Agent(client, settings, decode_node(body), files).run()


class _Agent:
    def __init__(
        self, client: Client, settings: Settings, node: NodeView, files: ExitStack
    ) -> None:
        self._client = client
        self._settings = settings
        self._node = node
        self._memory = memory = _load_memory(node)
        memory.regrade()
        boot = settings.boot_id.read_text().strip() if settings.boot_id.exists() else ""
        rebooted = memory.boot != boot
        if rebooted:
            memory.boot, memory.events, memory.probed = boot, [], []
        self._followers: dict[str, Follower] = {}
        for path in settings.logs:
            try:
                follower = follow(path, memory.cursors.get(str(path), Cursor()), rebooted)
            except OSError as error:
                raise InputError(f"--log {path}: {error.strerror}") from None
            files.callback(follower.close)
            self._followers[str(path)] = follower
        self._saved_at = -math.inf
        self._saved: object = None

    def put(self, namespace: str, name: str, body: msgspec.Raw) -> None:
        self._node = decode_node(body)

    def delete(self, namespace: str, name: str) -> None:
        log.warning("Node %s was deleted. Its conditions are set again if it returns.", name)

    async def run(self) -> None:
        self._read()
        await self._save()
        names = ", ".join(self._followers)
        log.info("Ready: following %s for Node %s", names, self._settings.node)
        own = {"fieldSelector": f"metadata.name={self._settings.node}"}
        try:
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(Reflector(self._client, NODES, self, own).follow())
                tasks.create_task(self._probe())
                tasks.create_task(self._keep_current())
        except asyncio.CancelledError:
            with suppress(KubeError, TimeoutError):
                await asyncio.wait_for(self._save(), _RETRY)
            raise

    async def _keep_current(self) -> None:
        while True:
            await asyncio.sleep(self._settings.poll_every)
            try:
                self._read()
                if self._should_save():
                    await self._save()
            except (KubeError, OSError) as error:
                log.warning("Will try again: %s", error)
                await asyncio.sleep(_RETRY)

    def _read(self) -> None:
        memory, settings = self._memory, self._settings
        repaired = self._node.metadata.annotations.get(REPAIRED, "")
        if repaired != memory.repaired:
            memory.repaired = repaired
            memory.events = [] if repaired else memory.events
        for path, follower in self._followers.items():
            for line in follower.lines():
                if finding := finding_in(line):
                    memory.note(finding, time.time())
                elif is_boot(line):
                    memory.events = []
            memory.cursors[path] = follower.cursor
        memory.forget(time.time(), settings.warnings_last, settings.faults_last)

    async def _probe(self) -> None:
        program = shutil.which("nvidia-smi")
        if not program or not self._settings.probe_every:
            log.info("No probes: %s", "they are off" if program else _NO_SMI)
            self._memory.probed = []
            return
        probes = Probes(program)
        while True:
            state, errors = await probes.run()
            self._memory.probed = [each for each in tally(state) if each.matters]
            for finding in errors:
                self._memory.note(finding, time.time())
            # Labels wait while anything is wrong, since a failed GPU would look like a new layout.
            if self._settings.labels_for and probes.gpus and not self._memory.probed:
                await self._label(self._settings.labels_for(probes.gpus, await probes.matrix()))
            await asyncio.sleep(self._settings.probe_every)

    async def _label(self, wanted: Mapping[str, str | None]) -> None:
        current = self._node.metadata.labels
        if changes := {key: value for key, value in wanted.items() if current.get(key) != value}:
            path = f"{NODES}/{self._settings.node}/status"
            try:
                await self._client.patch(path, {"metadata": {"labels": changes}})
                log.info("Labelled the Node: %s", changes)
            except KubeError as error:
                log.warning("Will try the labels again: %s", error)

    def _should_save(self) -> bool:
        memory, age = self._memory, time.monotonic() - self._saved_at
        wanted = memory.conditions()
        if any(self._changes_status(each) for each in wanted) or self._summary() != self._saved:
            return True
        reworded = any(each != self._node.condition(each.type) for each in wanted)
        return age >= (_REWRITE_AFTER if reworded else _SAVE_EVERY)

    def _changes_status(self, wanted: Condition) -> bool:
        current = self._node.condition(wanted.type)
        return current is None or current.status != wanted.status

    def _summary(self) -> object:
        memory = self._memory
        findings = [*(each.finding for each in memory.events), *memory.probed]
        return memory.repaired, {(each.key, each.verdict) for each in findings}

    async def _save(self) -> None:
        """Write the conditions and the log positions at once, so that each line counts once."""
        wanted, summary = self._memory.conditions(), self._summary()
        flipped = [each for each in wanted if self._changes_status(each)]
        state = {AGENT_STATE: self._memory.encode()}
        self._node = await publish(self._client, self._node, wanted, state)
        self._saved, self._saved_at = summary, time.monotonic()
        for each in flipped:
            log.info("%s is %s. %s", each.type, each.status, each.message)


def _load_memory(node: NodeView) -> Memory:
    try:
        return msgspec.json.decode(node.metadata.annotations.get(AGENT_STATE, "{}"), type=Memory)
    except msgspec.DecodeError as error:
        log.warning("Reading the logs from their start: %s is unusable: %s", AGENT_STATE, error)
        return Memory()
