"""Expected starts, found by playing the real scheduler forward on copies of its state.

One play lets every job run to its time limit. Nine more draw each job's run time from those of
finished jobs. A tenth such future would fall between the first and the last of their starts eight
times in ten. The real one also has jobs that are still to come, so that range is widened.
"""

from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache, partial
from hashlib import blake2b
from heapq import heappop, heappush
from math import ceil, floor, inf

from msgspec.structs import replace

from closeknit.engine.cache.state import State
from closeknit.engine.explain.trial import Trial, Trials
from closeknit.engine.nodes.occupancy import AdmittedGang
from closeknit.engine.nodes.work import OutOfWork
from closeknit.model.run_times import Distribution, RunTimes, size_class
from closeknit.model.starts import Estimate, ExpectedStart

_PLAYS = 9
_WIDENING = 2
"""The factor by which a wait may be shorter or longer than in any play."""
_ENOUGH_JOBS = 5
_ENOUGH_OF_A_SIZE = 20
_IDLE_WAKES = 64
_HORIZON = 10 * 365 * 86_400.0


@dataclass
class _Play:
    """One future: when each gang that was asked about starts in it."""

    starts: dict[str, float] = field(default_factory=dict)
    checked: set[str] = field(default_factory=set)
    first_end: float = inf
    cut_short: bool = True


class Forecaster:
    """Works out when waiting gangs will start, as of one moment."""

    def __init__(self, state: State, trials: Trials, history: Mapping[str, RunTimes]) -> None:
        self._state, self._trials, self._history = state, trials, history
        self._distribution = cache(self._find_distribution)
        self._shares = cache(_shares)

    def starts(self, keys: Collection[str], budget: float) -> dict[str, ExpectedStart]:
        work = self._state.ledger.work
        end, estimates = work.spent + budget, self._distribution("", 0).weight >= _ENOUGH_JOBS
        wanted = set(keys)
        plays: list[_Play] = []
        cut = set[str]()
        for index in range(_PLAYS if estimates else 0):
            share = (end - budget / 3 - work.spent) / (_PLAYS - index)
            plays.append(self._play(wanted, partial(self._drawn_end, index), share))
            cut |= wanted - plays[-1].starts.keys() if plays[-1].cut_short else set()
            wanted &= plays[-1].starts.keys()
        # On a long line the nine soon give up, which leaves this play most of the budget.
        limits = self._by_limits(set(keys), end - work.spent)
        found = {}
        for key in keys:
            by = limits.starts.get(key)
            times = sorted(play.starts[key] for play in plays) if key in wanted else []
            found[key] = ExpectedStart(
                by,
                _estimate(times, by, self._trials.now),
                awaits_jobs=by is None or limits.first_end <= by,
                checked=any(key in play.checked for play in (limits, *plays)),
                cut_short=key in cut or (by is None and limits.cut_short),
            )
        return found

    def _by_limits(self, keys: set[str], budget: float) -> _Play:
        state = self._state
        if not (state.evictable_count or state.timed_count):
            # Only a timer can start a job. Holds are costly to make, and here they start none.
            before = state.ledger.work.spent
            play = self._play(keys, lambda admitted, _: admitted.end, budget, holds=False)
            if not play.starts:
                return play
            budget -= state.ledger.work.spent - before
        return self._play(keys, lambda admitted, _: admitted.end, budget)

    def _play(
        self,
        keys: set[str],
        end_of: Callable[[AdmittedGang, float], float],
        budget: float,
        *,
        holds: bool = True,
    ) -> _Play:
        play = _Play()
        with suppress(OutOfWork), self._state.ledger.work.budget(budget):
            if keys:
                trial = self._trials.begin()
                if not holds:
                    policy = trial.state.config.policy
                    off = replace(policy.reservation, enabled=False)
                    trial.state.set(replace(policy, reservation=off), present=True)
                _play_out(trial, keys, end_of, play)
            play.cut_short = False
        return play

    def _drawn_end(self, play: int, admitted: AdmittedGang, now: float) -> float:
        gang = admitted.gang
        if gang.unmanaged and not admitted.queue:
            return admitted.end
        self._state.ledger.work.spend(15)
        times = self._distribution(admitted.queue, size_class(gang.gpus))
        # Keyed by name, which is the same for `serve` and for `plan`.
        run_time = times.quantile(self._shares(gang.ref)[play], now - admitted.at)
        return min(admitted.at + run_time, admitted.end)

    def _find_distribution(self, queue: str, size: int) -> Distribution:
        """The run times of that queue's jobs of that size, or else of a wider group."""
        own = self._history.get(queue, RunTimes()).sizes
        if (found := Distribution([own.get(size, {})])).weight >= _ENOUGH_OF_A_SIZE:
            return found
        if (found := Distribution(own.values())).weight >= _ENOUGH_JOBS:
            return found
        return Distribution(
            steps for each in self._history.values() for steps in each.sizes.values()
        )


def _estimate(times: list[float], by: float | None, now: float) -> Estimate | None:
    """The range for a gang's starts in the plays, in order. None if time limits say it all."""
    if not times or times[0] == times[-1] == by:
        return None
    # A time at which several plays agree is set by a limit or a timer, and so is not moved.
    earliest = times[0] if times[0] == times[1] else now + (times[0] - now) / _WIDENING
    latest = times[-1] if times[-1] == times[-2] else now + (times[-1] - now) * _WIDENING
    if by is not None:
        latest = min(latest, max(by, times[-1]))
    return Estimate(floor(earliest), round(times[_PLAYS // 2]), ceil(latest))


def _shares(name: str) -> list[float]:
    """A job's quantile in each play: one from each ninth, so that the plays differ enough.

    They depend on the name alone, so that an estimate moves only when the cluster does.
    """
    digest = blake2b(name.encode(errors="replace")).digest()
    shuffled = sorted(range(_PLAYS), key=lambda part: digest[4 * part : 4 * part + 4])
    return [(part + 0.5) / _PLAYS for part in shuffled]


def _play_out(
    trial: Trial, keys: set[str], end_of: Callable[[AdmittedGang, float], float], play: _Play
) -> None:
    """Move from each job's end or timer to the next, until all of those gangs have started."""
    state, horizon = trial.state, trial.now + _HORIZON
    ends: list[tuple[float, str, float]] = []

    def note_end(admitted: AdmittedGang | None) -> None:
        if admitted and not admitted.admission.reserved:
            heappush(ends, (end_of(admitted, trial.now), admitted.gang.key, admitted.at))

    for admitted in state.admitted.values():
        note_end(admitted)
    idle, changed_at = 0, trial.now
    while trial.now < horizon:
        for admit in trial.decide():
            key, idle, changed_at = admit.gang.key, 0, trial.now
            note_end(state.admitted.get(key))
            # One that is displaced in the same moment never ran.
            if key in keys and key not in play.starts and key in state.admitted:
                play.starts[key] = trial.now
                play.checked |= {key} if admit.admission.reserved else set()
        if len(play.starts) == len(keys):
            return
        wake, idle = trial.scheduler.next_wake or inf, idle + 1
        if idle > _IDLE_WAKES:
            # Usage is sampled for ever, so timers that change nothing are taken in growing strides.
            stride = trial.now + (trial.now - changed_at) / 4
            calendar = trial.scheduler.next_window, trial.scheduler.evaluator.bookings.next_change
            wake = min([max(wake, stride), *(at for at in calendar if at > trial.now)])
        trial.now = max(trial.now, min(wake, ends[0][0] if ends else inf))
        while ends and ends[0][0] <= trial.now < inf:
            _, key, began = heappop(ends)
            if key in state.admitted and state.admitted[key].at == began:
                trial.end(key)
                play.first_end, idle, changed_at = min(play.first_end, trial.now), 0, trial.now
