"""The GPUs that users hold and that queues borrow, now and as averages that fade.

An average is brought up to date whenever its queue's usage changes, so even the shortest job is
counted exactly. In between, it is brought up to date a hundred times in each half-life.
"""

from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from fractions import Fraction
from itertools import takewhile
from math import inf, log

from closeknit.engine.nodes.occupancy import AdmittedGang
from closeknit.engine.quota.accounts import Account, Accounts
from closeknit.engine.quota.config import Config
from closeknit.model import FrozenMap, count_gpus, is_gpu
from closeknit.model.decay import DecayedUsage
from closeknit.model.fairness import QueueHistory, UserLimitReached

_SAMPLES_PER_HALF_LIFE = 100
_SHORTEST_INTERVAL, _LONGEST_INTERVAL = 1.0, 3600.0
"""Each sample has the whole line searched again, so samples are no more frequent than need be."""
_PRECISION = 10**9
_MAX_SETBACK = 4
"""In half-lives. A gang that has waited this much longer than another is always ahead of it."""


@dataclass
class _Meter:
    """One decayed average, with what has been in use since it was last brought up to date."""

    average: DecayedUsage
    level: Mapping[str, float] | None = None
    """It is None after a restart. What is in use then is taken to have been in use meanwhile."""


class _Meters(dict[str, _Meter]):
    """The meters of one kind, by the name of their ClusterQueue or cohort."""

    def advance(self, name: str, level: Mapping[str, float], now: float, half_life: float) -> None:
        """Count the time up to now at the old level, and go on at this one."""
        old = self.get(name) or _Meter(DecayedUsage(now))
        in_use = level if old.level is None else old.level
        self[name] = _Meter(old.average.sampled(in_use, now, half_life), level)

    def restore(self, name: str, average: DecayedUsage | None) -> bool:
        """Take up a stored average, unless it is only an echo. Returns whether it did."""
        if average is None or (name in self and average.at <= self[name].average.at):
            return False
        self[name] = _Meter(average)
        return True

    def average(self, name: str) -> DecayedUsage | None:
        """None where there is nothing to remember."""
        meter = self.get(name)
        return meter.average if meter and meter.average.amounts else None


class UsageHistory:
    """What each user holds in each ClusterQueue, and the averages that the policy asks for."""

    def __init__(self, config: Config) -> None:
        self._config = config
        self._held: dict[str, Counter[str]] = defaultdict(Counter)
        self._users, self._queues, self._cohorts = _Meters(), _Meters(), _Meters()
        self._changed: set[str] = set()
        """The ClusterQueues whose usage has changed since their averages were updated."""
        self.records: dict[str, QueueHistory] = {}
        """What each ClusterQueue's status is to keep."""
        self.setbacks: dict[str, float] = {}
        """How many seconds of age each ClusterQueue's gangs lose against those of other queues."""
        self.next_sample = inf
        self._may_have_stopped = False

    def charge(self, admitted: AdmittedGang, sign: int) -> None:
        """Count a gang that has been admitted, or with a sign of -1, one that has left."""
        held, user = self._held[admitted.queue], admitted.gang.user
        held[user] += sign * gpus_held(admitted)
        if not held[user]:
            del held[user]
        self._changed.add(admitted.queue)

    def restore(self, stored: QueueHistory) -> bool:
        """Take up what a status has kept. Returns whether any of it was news."""
        news = [
            self._users.restore(stored.queue, stored.users),
            self._queues.restore(stored.queue, stored.borrowed),
            *(self._cohorts.restore(name, each) for name, each in stored.cohorts.items()),
        ]
        if any(news):
            self._changed.add(stored.queue)
        return any(news)

    def forget(self, queue: str) -> None:
        for table in (self._users, self._queues, self.records):
            table.pop(queue, None)

    def settings_changed(self) -> None:
        """Quotas say what is borrowed, and the policy says what is measured."""
        self._changed.update(self._config.queues)
        self._may_have_stopped = True

    def _stop_meters(self) -> None:
        """Count no usage while a setting is off or a cohort has no queue. Those averages fade."""
        policy, self._may_have_stopped = self._config.policy, False
        stopped = [] if policy.users.half_life else [self._users]
        stopped += [] if policy.share_half_life else [self._queues, self._cohorts]
        for meter in (meter for meters in stopped for meter in meters.values()):
            meter.level = {}
        queues = self._config.accounts.queues.values()
        for name in self._cohorts.keys() - {c.name for queue in queues for c in queue.path[1:-1]}:
            self._cohorts[name].level = {}

    def advance(self, now: float) -> bool:
        """Bring the averages that are due up to date. Returns whether there were any."""
        policy, queues = self._config.policy, self._config.accounts.queues
        if self._may_have_stopped:
            self._stop_meters()
        if not (policy.users.half_life or policy.share_half_life):
            self.next_sample, self.setbacks = inf, {}
            return False
        if now >= self.next_sample:
            self._changed.update(queues)
        due = sorted(self._changed & queues.keys())
        if len(due) == len(queues) or self.next_sample == inf:
            interval = min(policy.users.half_life or inf, policy.share_half_life or inf)
            interval = max(_SHORTEST_INTERVAL, interval / _SAMPLES_PER_HALF_LIFE)
            self.next_sample = now + min(interval, _LONGEST_INTERVAL)
        self._changed.clear()
        for name in due:
            self._advance(queues[name], now)
        if due:
            self.setbacks = _setbacks(self._config.accounts, policy.share_half_life or 0.0)
        return bool(due)

    def _advance(self, queue: Account, now: float) -> None:
        policy, name, cohorts = self._config.policy, queue.name, queue.path[1:-1]
        if half_life := policy.users.half_life:
            self._users.advance(name, dict(self._held[name]), now, half_life)
        if half_life := policy.share_half_life:
            for account in queue, *cohorts:
                meters = self._queues if account is queue else self._cohorts
                level = {each: n for each, n in account.borrowed().items() if is_gpu(each)}
                meters.advance(account.name, level, now, half_life)
                account.remember(self._past(meters, account.name))
        above = {c.name: average for c in cohorts if (average := self._cohorts.average(c.name))}
        own = self._users.average(name), self._queues.average(name)
        self.records[name] = QueueHistory(name, *own, FrozenMap(above))

    def remind(self, accounts: Accounts) -> None:
        """Tell accounts what they have borrowed in the past."""
        for meters, named in ((self._queues, accounts.queues), (self._cohorts, accounts.cohorts)):
            for name, account in named.items():
                account.remember(self._past(meters, name))

    def _past(self, meters: _Meters, name: str) -> dict[str, Fraction]:
        average = meters.average(name) if self._config.policy.share_half_life else None
        amounts = average.amounts.items() if average else ()
        return {each: Fraction(round(n * _PRECISION), _PRECISION) for each, n in amounts}

    def standing(self, queue: str, user: str) -> float:
        """The GPUs that a user holds, plus their average. The user with the least goes first.

        What they hold makes users alternate at once, long before the averages have moved.
        """
        average = self._users.average(queue)
        return self.held(queue, user) + (average.amounts.get(user, 0.0) if average else 0.0)

    def held(self, queue: str, user: str) -> int:
        return self._held[queue][user]

    def over_limit(self, queue: str, user: str, gpus: int) -> UserLimitReached | None:
        """The refusal, if so many more GPUs would take the user beyond their limit."""
        most, held = self._config.policy.users.limit(queue, user), self.held(queue, user)
        if most is None or not (gpus and queue) or held + gpus <= most:
            return None
        return UserLimitReached(user, queue, gpus, held, most)


def _setbacks(accounts: Accounts, half_life: float) -> dict[str, float]:
    """How long each queue would take, at its fair share, to use the GPU-hours that it remembers.

    This is the virtual time of fair queueing. The cohorts above a queue add theirs, up to the
    first that has GPUs of its own left, since nobody is set back for taking their own quota.
    """
    borrowers = [a for a in (*accounts.queues.values(), *accounts.cohorts.values()) if a.past]
    weights: dict[Account | None, float] = defaultdict(float)
    for account in borrowers:
        weights[account.parent] += float(account.weight)
    owed = {}
    for account in borrowers:
        infinite, share = account.share_of(account.past)
        owed[account] = inf if infinite else float(share) * weights[account.parent] / log(2)
    setbacks = {}
    for name, queue in accounts.queues.items() if owed else ():
        total = sum(owed.get(each, 0.0) for each in takewhile(_must_borrow, queue.path[:-1]))
        if total:
            setbacks[name] = float(round(min(total, _MAX_SETBACK) * half_life))
    return setbacks


def _must_borrow(account: Account) -> bool:
    own = account.subtree.items()
    return all(account.used.get(item, 0) >= amount for item, amount in own if is_gpu(item[1]))


def gpus_held(admitted: AdmittedGang) -> int:
    """The GPUs that a gang has quota for, whether or not it has nodes yet."""
    return sum(each.count * count_gpus(each.requests) for each in admitted.admission.quota.pod_sets)
