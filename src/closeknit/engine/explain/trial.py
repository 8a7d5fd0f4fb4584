"""Copies of the scheduler, on which changes are tried and time is played forward.

A `what_if` asks about one gang, and is undone. A trial lets the real scheduling loop decide for the
whole line, and is thrown away.
"""

import pickle
from collections import defaultdict
from contextvars import ContextVar
from types import SimpleNamespace
from typing import Any

from msgspec.structs import replace

from closeknit.engine.admission.phases import awaited_checks
from closeknit.engine.nodes.topology_tree import Tree
from closeknit.engine.nodes.work import WorkMeter
from closeknit.engine.scheduler import Scheduler
from closeknit.model import Admit, Evict, PodState, Stopping, Swap
from closeknit.model.admission_checks import CheckState
from closeknit.model.decisions import Resize

_MAX_ROUNDS = 100
_SHARED: ContextVar[list[object]] = ContextVar("shared")
"""The shared values of the copy that is being loaded."""


def _shared(index: int) -> object:
    """Stands in a pickle for a value that all copies share."""
    return _SHARED.get()[index]


class _Writer(pickle.Pickler):
    def __init__(self, chunks: list[bytes], shared: list[object]) -> None:
        super().__init__(SimpleNamespace(write=chunks.append), pickle.HIGHEST_PROTOCOL)
        self._shared = shared

    def reducer_override(self, obj: object) -> Any:
        """The model's values and the trees never change, and all copies spend one budget."""
        if type(obj).__module__.startswith("closeknit.model.") or type(obj) in (Tree, WorkMeter):
            self._shared.append(obj)
            return _shared, (len(self._shared) - 1,)
        return NotImplemented


class Trials:
    """The scheduler as it stands at one moment, from which any number of trials can begin.

    It is copied with `pickle`, which is many times as fast as `copy.deepcopy`. Neither needs to be
    told what state the engine keeps. The bytes never leave this object.
    """

    def __init__(self, scheduler: Scheduler, now: float) -> None:
        self.now, self._work = now, scheduler.state.ledger.work
        self._shared: list[object] = []
        chunks: list[bytes] = []
        _Writer(chunks, self._shared).dump(scheduler)
        self._data = b"".join(chunks)
        self._pods: dict[str | None, list[str]] = defaultdict(list)
        self._leaving: list[str] = []
        for pods in scheduler.state.pods_on.values():
            for pod in pods.values():
                if scheduler.state.is_leaving(pod):
                    self._leaving.append(pod.key)
                elif pod.state is PodState.RUNNING:
                    self._pods[pod.gang].append(pod.key)

    def begin(self) -> "Trial":
        self._work.spend(1_000 + 2 * len(self._shared))
        token = _SHARED.set(self._shared)
        try:
            scheduler = pickle.loads(self._data)
        finally:
            _SHARED.reset(token)
        for key in self._leaving:
            scheduler.state.set_pod(key, None)
        return Trial(scheduler, self.now, self._pods)


class Trial:
    """A copy of the scheduler, with a driver for which pods start and stop at once.

    Admission checks pass at once too, and no new job arrives.
    """

    def __init__(self, scheduler: Scheduler, now: float, pods: dict[str | None, list[str]]) -> None:
        self.scheduler, self.state, self.now = scheduler, scheduler.state, now
        self._pods = pods
        for gang in list(scheduler.pending.gangs.values()):
            if isinstance(gang.blocked, Stopping):
                scheduler.put(gang.key, replace(gang, blocked=None), None)

    def end(self, key: str) -> None:
        self._remove_pods(key)
        self.scheduler.put(key, None, None)

    def decide(self) -> list[Admit]:
        """Let the scheduler decide until nothing more changes. Returns the admissions."""
        scheduler, admissions = self.scheduler, []
        for _ in range(_MAX_ROUNDS):
            self.state.ledger.work.spend(100 + 30 * len(scheduler.pending.buckets))
            self._finish_starting()
            evictions: list[Evict] = []
            for decision in scheduler.decide(self.now, None):
                if isinstance(decision, Evict):
                    evictions.append(decision)
                elif isinstance(decision, Admit | Swap | Resize):
                    evictions += decision.victims
                    if isinstance(decision, Admit):
                        admissions.append(decision)
                    else:  # Its promise goes on covering the nodes that it keeps.
                        self._remove_pods(decision.gang.key)
            for eviction in evictions:
                self._requeue(eviction)
            if not (self._finish_starting() or evictions):
                break
        return admissions

    def _requeue(self, eviction: Evict) -> None:
        self._remove_pods(eviction.gang.key)
        gang = replace(eviction.gang, stalled_since=None)
        self.scheduler.put(gang.key, gang if gang.recreated else None, None)

    def _finish_starting(self) -> bool:
        """Pass all admission checks, and let all admitted pods run. Returns whether any had to."""
        state, version = self.state, self.state.version
        for held in list(state.reserved.values()):
            if awaited := awaited_checks(state, held):
                passed = (CheckState(each.name, passed=True) for each in awaited.checks)
                checks = (*(each for each in held.gang.checks if each.passed), *passed)
                self.scheduler.put(held.gang.key, replace(held.gang, checks=checks), held.admission)
        for key in sorted(state.blocking):
            runs = state.admitted[key]
            self.scheduler.put(key, replace(runs.gang, blocks_admission=False), runs.admission)
        return state.version != version

    def _remove_pods(self, gang: str) -> None:
        for key in self._pods.get(gang, ()):
            self.state.set_pod(key, None)
            self.state.ledger.work.spend(100)
