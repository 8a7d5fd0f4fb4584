"""The baselines' running gangs, and Kueue's choice of victims among them."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass

import numpy as np

from closeknit.engine.quota.accounts import Account
from closeknit.model import Cause, Gang, Preempt, Preemption
from closeknit.model.values import Amounts
from closeknit.simulator.baselines.fitting import Ints
from closeknit.simulator.baselines.free_capacity import FreeCapacity, Load, add


@dataclass(slots=True, eq=False)
class RunningGang:
    """A running gang, with the quota and the node resources that it uses."""

    gang: Gang
    account: Account
    usage: Amounts
    load: Load


class _Band:
    """One queue's gangs of one priority, oldest admission first, with their totals."""

    def __init__(self, capacity: FreeCapacity) -> None:
        self.gangs: dict[str, RunningGang] = {}
        self.usage: Amounts = defaultdict(int)
        self.load: Ints = np.zeros_like(capacity.free)


class RunningGangs:
    """The running gangs of a baseline, grouped by queue and priority for the victim search."""

    def __init__(self, capacity: FreeCapacity) -> None:
        self.by_key: dict[str, RunningGang] = {}
        self._capacity = capacity
        self._bands: dict[tuple[Account, int], _Band] = defaultdict(lambda: _Band(capacity))

    def add(self, running: RunningGang) -> None:
        self.by_key[running.gang.key] = self._update(running, 1).gangs[running.gang.key] = running

    def remove(self, key: str) -> None:
        del self._update(self.by_key.pop(key), -1).gangs[key]

    def _update(self, running: RunningGang, sign: int) -> _Band:
        self._charge(running, sign)
        band = self._bands[running.account, running.gang.priority]
        add(band.load, running.load, sign)
        for item, amount in running.usage.items():
            band.usage[item] += sign * amount
        return band

    def _charge(self, running: RunningGang, sign: int) -> None:
        running.account.charge(running.usage, sign)
        add(self._capacity.free, running.load, -sign)

    def victims(
        self, preemptor: RunningGang, rules: Preemption, fits: Callable[[Ints], bool]
    ) -> list[tuple[RunningGang, Cause]]:
        """Remove candidates until it fits, then put back those that it can do without."""
        bands = self._open_bands(preemptor, rules)
        if not bands or not self._could_suffice([band for band, _ in bands], fits):
            return []
        free, gone = self._capacity.free, []
        for running, cause in self._candidates(preemptor, bands):
            self._charge(running, -1)
            gone.append((running, cause))
            if fits(free):
                break
        needed, enough = [], fits(free)
        for running, cause in reversed(gone):
            self._charge(running, 1)
            if enough and not fits(free):
                self._charge(running, -1)
                needed.append((running, cause))
        for running, _ in needed:
            self._charge(running, 1)
        return needed[::-1]

    def _open_bands(self, preemptor: RunningGang, rules: Preemption) -> list[tuple[_Band, Cause]]:
        """Other queues before its own, and then the lowest priority first."""
        own, mine = preemptor.account, preemptor.gang.priority
        borrowing = own.would_borrow(preemptor.usage)
        reach = rules.while_borrowing if borrowing else rules.reclaim
        ceiling = rules.borrowing_threshold if borrowing else None
        outside = Cause.RECLAIM_WHILE_BORROWING if borrowing else Cause.RECLAIM
        found = []
        for (account, priority), band in self._bands.items():
            rule = rules.within_queue if account is own else reach
            outranks = priority < mine or (priority == mine and rule is Preempt.LOWER_OR_NEWER)
            allowed = rule is Preempt.ANY or (rule is not Preempt.NEVER and outranks)
            if account is not own:
                below = ceiling is None or priority <= ceiling
                allowed = allowed and below and _overdrawn(account, preemptor)
            if allowed and band.gangs:
                found.append((account is own, priority, account.name, band))
        return [(band, Cause.IN_QUEUE if same else outside) for same, *_, band in sorted(found)]

    def _could_suffice(self, bands: list[_Band], fits: Callable[[Ints], bool]) -> bool:
        """Spares the search, gang by gang, where even all of them would not do."""
        with ExitStack() as undo:
            for band in bands:
                account = next(iter(band.gangs.values())).account
                undo.enter_context(account.charged(band.usage, -1))
            return fits(self._capacity.free + sum(band.load for band in bands))

    def _candidates(
        self, preemptor: RunningGang, bands: list[tuple[_Band, Cause]]
    ) -> Iterator[tuple[RunningGang, Cause]]:
        gang = preemptor.gang
        for band, cause in bands:
            for running in reversed(band.gangs.values()):
                if cause is not Cause.IN_QUEUE:
                    eligible = _overdrawn(running.account, preemptor)
                else:
                    other = running.gang
                    eligible = other.priority < gang.priority or other.queued_at > gang.queued_at
                if eligible:
                    yield running, cause


def _overdrawn(account: Account, preemptor: RunningGang) -> bool:
    """Whether it and its cohorts below the common one all borrow what the preemptor wants."""
    branches = account.branches(preemptor.account)
    return branches is not None and all(each.borrows(preemptor.usage) for each in branches[0])
