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
    gang: Gang
    account: Account
    usage: Amounts
    load: Load


class _Band:
    """One queue's tenants of one priority, oldest admission first, with their totals."""

    def __init__(self, floor: FreeCapacity) -> None:
        self.tenants: dict[str, RunningGang] = {}
        self.usage: Amounts = defaultdict(int)
        self.load: Ints = np.zeros_like(floor.free)


class RunningGangs:
    def __init__(self, floor: FreeCapacity) -> None:
        self.by_key: dict[str, RunningGang] = {}
        self._floor = floor
        self._bands: dict[tuple[Account, int], _Band] = defaultdict(lambda: _Band(floor))

    def add(self, tenant: RunningGang) -> None:
        self.by_key[tenant.gang.key] = self._book(tenant, 1).tenants[tenant.gang.key] = tenant

    def remove(self, key: str) -> None:
        del self._book(self.by_key.pop(key), -1).tenants[key]

    def _book(self, tenant: RunningGang, sign: int) -> _Band:
        self._charge(tenant, sign)
        band = self._bands[tenant.account, tenant.gang.priority]
        add(band.load, tenant.load, sign)
        for item, amount in tenant.usage.items():
            band.usage[item] += sign * amount
        return band

    def _charge(self, tenant: RunningGang, sign: int) -> None:
        tenant.account.charge(tenant.usage, sign)
        add(self._floor.free, tenant.load, -sign)

    def victims(
        self, claimant: RunningGang, rules: Preemption, fits: Callable[[Ints], bool]
    ) -> list[tuple[RunningGang, Cause]]:
        """Remove candidates until it fits, then put back those that it can do without."""
        bands = self._open_bands(claimant, rules)
        if not bands or not self._could_suffice([band for band, _ in bands], fits):
            return []
        free, gone = self._floor.free, []
        for tenant, cause in self._candidates(claimant, bands):
            self._charge(tenant, -1)
            gone.append((tenant, cause))
            if fits(free):
                break
        needed, enough = [], fits(free)
        for tenant, cause in reversed(gone):
            self._charge(tenant, 1)
            if enough and not fits(free):
                self._charge(tenant, -1)
                needed.append((tenant, cause))
        for tenant, _ in needed:
            self._charge(tenant, 1)
        return needed[::-1]

    def _open_bands(self, claimant: RunningGang, rules: Preemption) -> list[tuple[_Band, Cause]]:
        """Other queues before its own, and then the lowest priority first."""
        own, mine = claimant.account, claimant.gang.priority
        borrowing = own.would_borrow(claimant.usage)
        reach = rules.while_borrowing if borrowing else rules.reclaim
        ceiling = rules.borrowing_threshold if borrowing else None
        outside = Cause.RECLAIM_WHILE_BORROWING if borrowing else Cause.RECLAIM
        found = []
        for (account, priority), band in self._bands.items():
            rule = rules.within_queue if account is own else reach
            equal = rule is Preempt.LOWER_OR_NEWER and priority == mine
            allowed = (
                rule is Preempt.ANY or equal or (rule is not Preempt.NEVER and priority < mine)
            )
            if account is not own:
                below = ceiling is None or priority <= ceiling
                allowed = allowed and below and _overdrawn(account, claimant)
            if allowed and band.tenants:
                found.append((account is own, priority, account.name, band))
        return [(band, Cause.IN_QUEUE if same else outside) for same, *_, band in sorted(found)]

    def _could_suffice(self, bands: list[_Band], fits: Callable[[Ints], bool]) -> bool:
        """Spares the search, tenant by tenant, where even all of them would not do."""
        with ExitStack() as undo:
            for band in bands:
                account = next(iter(band.tenants.values())).account
                undo.enter_context(account.charged(band.usage, -1))
            return fits(self._floor.free + sum(band.load for band in bands))

    def _candidates(
        self, claimant: RunningGang, bands: list[tuple[_Band, Cause]]
    ) -> Iterator[tuple[RunningGang, Cause]]:
        gang = claimant.gang
        for band, cause in bands:
            for tenant in reversed(band.tenants.values()):
                if cause is not Cause.IN_QUEUE:
                    eligible = _overdrawn(tenant.account, claimant)
                else:
                    other = tenant.gang
                    eligible = other.priority < gang.priority or other.queued_at > gang.queued_at
                if eligible:
                    yield tenant, cause


def _overdrawn(account: Account, claimant: RunningGang) -> bool:
    """Whether it and its cohorts below the common one all borrow what the claimant wants."""
    branches = account.branches(claimant.account)
    return branches is not None and all(each.borrows(claimant.usage) for each in branches[0])
