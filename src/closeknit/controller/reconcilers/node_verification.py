"""Runs the policy's all-reduce test on idle nodes, and marks the slow ones.

Results are kept in memory. After a restart every idle node is due again, and a mark from before
stays until its node has passed.
"""

import asyncio
import logging
import secrets
import time
from collections.abc import Hashable, Iterator
from dataclasses import dataclass

import msgspec

from closeknit.apis.keys import CLIQUE
from closeknit.controller.reconcilers.verification_pods import Outcome, Pod, decode_pod, outcome
from closeknit.engine import Engine
from closeknit.health.comparison import Assessment, Group, History, Result, assess
from closeknit.health.conditions import mark_slow
from closeknit.health.rounds import next_pairs, next_singles
from closeknit.install.builders import selecting
from closeknit.install.verification import VERIFICATION, groundwork, verification_pods
from closeknit.kube import Client, KubeError, Reflector
from closeknit.model import Node, Verification
from closeknit.model.text import listing
from closeknit.model.values import count_gpus

log = logging.getLogger(__name__)

_PODS = f"/api/v1/namespaces/{VERIFICATION}/pods"
_OURS = selecting(VERIFICATION)
_TICK = 0.25
_AFTER_ERROR = 30.0
_MAX_REST = 600.0
_HARDWARE = ("nvidia.com/gpu.product", "node.kubernetes.io/instance-type")


@dataclass(frozen=True)
class _Test:
    nodes: Group
    like: Hashable
    pods: tuple[str, ...]
    deadline: float


class Verifier:
    """The loop that starts verification tests, reads their results and marks nodes."""

    def __init__(self, client: Client, engine: Engine) -> None:
        self._client = client
        self._engine = engine
        self._config: Verification | None = None
        self._pods: dict[str, Pod] = {}
        self._tests: list[_Test] = []
        self._history = History()
        self._found = Assessment()
        self._due_at: dict[tuple[str, int], float] = {}
        self._resting: dict[str, float] = {}
        """Until when each node is left alone, after a test that told nothing."""
        self._marks: dict[str, str] = {}
        """The evidence last written to each node. Empty once it has been cleared."""

    def put(self, namespace: str, name: str, body: msgspec.Raw) -> None:
        self._pods[name] = decode_pod(body)

    def delete(self, namespace: str, name: str) -> None:
        self._pods.pop(name, None)
        self._tests = [test for test in self._tests if name not in test.pods]

    async def run(self) -> None:
        await asyncio.gather(Reflector(self._client, _PODS, self, _OURS).follow(), self._work())

    async def _work(self) -> None:
        while True:
            began = time.process_time()
            try:
                await self._step()
            except KubeError as error:
                log.warning("Verification is paused: %s", error)
                await asyncio.sleep(_AFTER_ERROR)
            except Exception:
                log.exception("Unexpected failure in verification")
                await asyncio.sleep(_AFTER_ERROR)
            # Scheduling comes first, so this takes a tenth of the time at most.
            await asyncio.sleep(min(_AFTER_ERROR, max(_TICK, 9 * (time.process_time() - began))))

    async def _step(self) -> None:
        config = self._engine.policy.verification
        if config != self._config:
            await self._reconfigure(config)
        if config:
            self._collect(config, time.time())
        await self._delete_spent_pods()
        if config:
            await self._publish(config)
            for group in self._choose(config, time.time()):
                await self._start(config, group)

    async def _reconfigure(self, config: Verification | None) -> None:
        if config is None:
            for node in [node for node, evidence in self._marks.items() if evidence]:
                await mark_slow(self._client, node, "")
        else:
            for path, obj in groundwork().items():
                if await self._client.get(f"{path}/{VERIFICATION}") is None:
                    await self._client.create(path, obj)
        if not (config and self._config and _trial(config) == _trial(self._config)):
            self._tests, self._history, self._marks = [], History(), {}
        self._due_at, self._resting, self._config = {}, {}, config
        self._found = assess(self._history.results, config.tolerance) if config else Assessment()

    def _idle(self, config: Verification) -> dict[str, Node]:
        own = {f"{VERIFICATION}/{name}" for name in self._pods}
        return {node.name: node for node in self._engine.idle_nodes(config.nodes, own)}

    def _collect(self, config: Verification, now: float) -> None:
        """End the tests that have a result, are late, or are on a node that a gang now wants."""
        if not self._tests:
            return
        idle, known = self._idle(config), len(self._history.results)
        for test in list(self._tests):
            pods = [self._pods[name] for name in test.pods if name in self._pods]
            late = now > test.deadline
            if any(node not in idle for node in test.nodes):
                self._end(config, test, Outcome(), now)
            elif len(pods) == len(test.pods) and (ended := outcome(pods, late)):
                self._end(config, test, ended, now)
            elif late:
                self._end(config, test, Outcome(problem="its pods never appeared"), now)
        if len(self._history.results) != known:
            self._history.trim()
            self._found = assess(self._history.results, config.tolerance)

    def _end(self, config: Verification, test: _Test, ended: Outcome, now: float) -> None:
        self._tests.remove(test)
        where = listing(test.nodes)
        if ended.gbps is not None:
            log.info("Verification of %s: %g GB/s", where, ended.gbps)
            self._history.add(Result(test.nodes, test.like, ended.gbps))
            self._due_at |= {(node, len(test.nodes)): now + config.interval for node in test.nodes}
        elif ended.problem:
            log.warning("Verification of %s gave no result: %s", where, ended.problem)
            self._resting |= dict.fromkeys(test.nodes, now + min(config.interval, _MAX_REST))

    async def _delete_spent_pods(self) -> None:
        wanted = {name for test in self._tests for name in test.pods}
        for name, pod in list(self._pods.items()):
            if name not in wanted and not pod.metadata.deletion_timestamp:
                await self._client.delete(f"{_PODS}/{name}", pod.metadata.uid)

    async def _publish(self, config: Verification) -> None:
        passed = self._found.passed
        clear = {n for n, size in passed if size == 1 and (not config.pairs or (n, 2) in passed)}
        marks = dict.fromkeys([*clear, *self._marks], "") | self._found.evidence()
        for node, evidence in marks.items():
            if self._marks.get(node) != evidence:
                await mark_slow(self._client, node, evidence)
                if evidence or self._marks.get(node):
                    log.info("Node %s is %s", node, f"slow: {evidence}" if evidence else "not slow")
                self._marks[node] = evidence

    def _choose(self, config: Verification, now: float) -> Iterator[Group]:
        room = config.max_tests - len(self._tests)
        if room <= 0:
            return
        busy = {node for test in self._tests for node in test.nodes}
        idle = {
            name: node
            for name, node in self._idle(config).items()
            if name not in busy and self._resting.get(name, 0) <= now
        }

        def due(size: int) -> set[str]:
            return {name for name in idle if self._due_at.get((name, size), 0) <= now}

        # The longest untested go first, so that a short interval starves nobody.
        order = sorted(idle, key=lambda name: self._due_at.get((name, 1), 0))
        singles = next_singles(self._found, order, due(1))[:room]
        yield from singles
        if config.pairs:
            order.sort(key=lambda name: self._due_at.get((name, 2), 0))
            domains = {n: _domain(config, idle[n]) for n in order if (n,) not in singles}
            yield from next_pairs(self._found, self._history, domains, due(2), room - len(singles))

    async def _start(self, config: Verification, group: Group) -> None:
        nodes = list(filter(None, map(self._engine.node, group)))
        if len(nodes) < len(group):
            return
        pods = verification_pods(config.template, f"verify-{secrets.token_hex(4)}", nodes)
        names = tuple(pod["metadata"]["name"] for pod in pods)
        for pod in pods:
            await self._client.create(_PODS, pod)
        like = len(group), _hardware(nodes[0])
        self._tests.append(_Test(group, like, names, time.time() + config.timeout))


def _trial(config: Verification) -> Hashable:
    """Results are comparable for as long as this stays the same."""
    return config.template, config.pairs, config.pairs_within


def _hardware(node: Node) -> Hashable:
    return count_gpus(node.allocatable), *map(node.labels.get, _HARDWARE)


def _domain(config: Verification, node: Node) -> Hashable:
    within = node.labels.get(config.pairs_within or "")
    return _hardware(node), node.labels.get(CLIQUE), within
