"""Quota arithmetic, the same for queues and for the cohorts above them."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from fractions import Fraction
from typing import TypeAlias

from closeknit.engine.nodes.occupancy import AdmittedGang
from closeknit.model import ClusterQueue, Cohort
from closeknit.model.values import Amounts

Item: TypeAlias = tuple[str, str]
"""A flavor and a resource."""
Share: TypeAlias = tuple[bool, Fraction]
"""Whether it is infinite, as for a borrower of weight zero, and its exact size."""
Branches: TypeAlias = tuple[list["Account"], list["Account"]]

NO_SHARE: Share = (False, Fraction(0))
MAX_COHORT_DEPTH = 32
_MAX_SHARES = 64


class Account:
    """The quota and usage of one ClusterQueue or cohort."""

    def __init__(self, spec: ClusterQueue | Cohort) -> None:
        self.name = spec.name
        self.weight = spec.weight
        self.quotas = {(q.flavor, q.resource): q for g in spec.resource_groups for q in g.quotas}
        self.parent: Account | None = None
        self.path: list[Account] = [self]
        """Itself and its ancestors."""
        self.height = 0
        """How many steps lead down to its furthest descendant."""
        self.subtree: Amounts = defaultdict(int, {i: q.nominal for i, q in self.quotas.items()})
        self.kept: Amounts = defaultdict(int)
        self.used: Amounts = defaultdict(int)
        self.past: Mapping[str, Fraction] = {}
        """The GPUs that it has borrowed lately on average, by resource, where those count."""
        self._shares: dict[tuple[int, ...], Share] = {}
        """Its share at each recent usage. A search asks thousands of times for a few of them."""

    def remember(self, past: Mapping[str, Fraction]) -> None:
        self.past = past
        self._shares.clear()

    def charge(self, amounts: Amounts, sign: int = 1) -> None:
        for item, amount in amounts.items():
            amount *= sign
            for account in self.path:
                before, kept = account.used[item], account.kept[item]
                account.used[item] = before + amount
                if kept:
                    amount = max(0, before + amount - kept) - max(0, before - kept)

    def charged(self, amounts: Amounts, sign: int = 1) -> "_Charge":
        return _Charge(self, amounts, sign)

    def available(self, item: Item, *, idle: bool = False) -> int:
        """What it could still take; with `idle`, what it could take if nothing ran."""
        used = 0 if idle else self.used[item]
        if self.parent is None:
            return self.subtree[item] - used
        kept = self.kept[item]
        shared = self.parent.available(item, idle=idle)
        quota = self.quotas.get(item)
        if quota and quota.borrowing_limit is not None:
            lent = self.subtree[item] - kept
            shared = min(shared, lent - max(0, used - kept) + quota.borrowing_limit)
        return shared + kept - used if kept > used else shared

    def covers(self, amounts: Amounts, *, idle: bool = False) -> bool:
        for item, amount in amounts.items():  # noqa: SIM110, as `all` is slower.
            if amount > self.available(item, idle=idle):
                return False
        return True

    def covers_both(self, own: Amounts, others: Amounts) -> bool:
        """Whether it is sure to have `own`, whoever first takes `others`."""
        return self.covers({item: amount + others.get(item, 0) for item, amount in own.items()})

    def borrows(self, items: Iterable[Item]) -> bool:
        return self.parent is not None and any(self.used[i] > self.subtree[i] for i in items)

    def would_borrow(self, amounts: Amounts) -> bool:
        return self.parent is not None and any(
            self.used[item] + amount > self.subtree[item] for item, amount in amounts.items()
        )

    def would_overdraw(self, side: "Account", amounts: Amounts) -> bool:
        """Whether `side`, which is itself or a cohort above it, would borrow if it took these.

        A cohort does not see what is taken from quota that lending limits keep below it.
        """
        for account in self.path[: self.path.index(side)]:
            amounts = {item: account._passed_up(item, n) for item, n in amounts.items()}
        return side.would_borrow(amounts)

    def distance(self, amounts: Amounts) -> int:
        """How far away it would borrow: the height of the lowest subtree that has the quota."""
        furthest = 0
        for item, amount in amounts.items():
            for account in self.path:
                if account.used[item] + amount <= account.subtree[item]:
                    break
                amount = account._passed_up(item, amount)
            furthest = max(furthest, account.height)
        return furthest

    def most_owned(self, item: Item) -> int:
        """The most that it could take with itself, or a cohort below the root, not borrowing."""
        kept = most = 0
        for account in self.path[:-1] or self.path:
            most = max(most, kept + account.subtree[item])
            kept += account.kept[item]
        return most

    def _passed_up(self, item: Item, amount: int) -> int:
        return max(0, amount - max(0, self.kept[item] - self.used[item]))

    def borrowed(self) -> dict[str, int]:
        """How much it borrows of each resource, over all flavors."""
        borrowed: dict[str, int] = defaultdict(int)
        for item, used in self.used.items() if self.parent else ():
            if used > self.subtree[item]:
                borrowed[item[1]] += used - self.subtree[item]
        return borrowed

    def share(self, *, with_past: bool = True) -> Share:
        """Its largest borrowed fraction of anything that its cohort can lend, over its weight.

        Its past borrowing is added only while it borrows, so its own quota is never in question.
        """
        past = self.past if with_past else {}
        usage = (bool(past), *self.used.values())
        if (share := self._shares.get(usage)) is None:
            if len(self._shares) > _MAX_SHARES:
                self._shares.clear()
            share = self._shares[usage] = self._share(past)
        return share

    def _share(self, past: Mapping[str, Fraction]) -> Share:
        borrowed: Mapping[str, int | Fraction] = self.borrowed()
        if borrowed and past:
            borrowed = {r: borrowed.get(r, 0) + past.get(r, 0) for r in {*borrowed, *past}}
        return self.share_of(borrowed)

    def share_of(self, borrowed: Mapping[str, int | Fraction]) -> Share:
        """The share that borrowing so much of each resource amounts to."""
        if self.parent is None or not borrowed:
            return NO_SHARE
        lendable: dict[str, int] = defaultdict(int)
        for item in list(self.path[-1].subtree):
            lendable[item[1]] += self.parent.available(item, idle=True)
        shares = (Fraction(n, lendable[name]) for name, n in borrowed.items() if lendable[name])
        largest = max(shares, default=Fraction(0))
        return (False, largest / self.weight) if self.weight else (True, largest)

    def branches(self, other: "Account") -> Branches | None:
        """Both paths, up to but without the first common cohort. None where there is none."""
        if self.path[-1] is not other.path[-1]:
            return None
        if self.parent is other.parent:
            return ([], []) if self is other else ([self], [other])
        common = sum(a is b for a, b in zip(self.path[::-1], other.path[::-1], strict=False))
        return self.path[:-common], other.path[:-common]


class _Charge:
    """A charge that lasts for a `with` block. `contextmanager` would cost more than the charge."""

    def __init__(self, account: Account, amounts: Amounts, sign: int) -> None:
        self._account, self._amounts, self._sign = account, amounts, sign

    def __enter__(self) -> None:
        self._account.charge(self._amounts, self._sign)

    def __exit__(self, *_: object) -> None:
        self._account.charge(self._amounts, -self._sign)


class Accounts:
    """The accounts of all ClusterQueues and cohorts, linked into their cohort trees."""

    def __init__(self, queues: Iterable[ClusterQueue], cohorts: Mapping[str, Cohort]) -> None:
        self._specs = cohorts
        self.cohorts: dict[str, Account] = {}
        self.faults = {name: fault for name in cohorts if (fault := self._fault_above(name))}
        """The cohorts that run into a cycle or lie too deep. Their queues stand alone."""
        self.queues: dict[str, Account] = {}
        for name in cohorts.keys() - self.faults.keys():
            self._cohort(name)
        for queue in queues:
            self.queues[queue.name] = self._attach(Account(queue), queue.cohort)
        everyone = [*self.queues.values(), *self.cohorts.values()]
        for account in sorted(everyone, key=lambda account: -len(account.path)):
            if account.parent:
                account.parent.height = max(account.parent.height, account.height + 1)
                for item, total in account.subtree.items():
                    quota = account.quotas.get(item)
                    if quota and quota.lending_limit is not None:
                        account.kept[item] = max(0, total - quota.lending_limit)
                    account.parent.subtree[item] += total - account.kept[item]

    def charge(self, gangs: Iterable[AdmittedGang], sign: int = 1) -> None:
        """Charge some gangs' usage to those of their queues that exist."""
        totals: dict[str, Amounts] = defaultdict(dict)
        for admitted in gangs:
            total = totals[admitted.queue]
            for item, amount in admitted.usage.items():
                total[item] = total.get(item, 0) + amount
        for queue, total in totals.items():
            if account := self.queues.get(queue):
                account.charge(total, sign)

    def _fault_above(self, name: str) -> tuple[str, str] | None:
        """What is wrong with a cohort's ancestry: a reason, and words that follow "cohorts"."""
        seen: list[str] = []
        above: str | None = name
        while above is not None and len(seen) <= MAX_COHORT_DEPTH:
            if above in seen:
                cycle = " -> ".join((*seen[seen.index(above) :], above))
                return "CohortCycle", f"whose spec.parentName is a cycle: {cycle}"
            seen.append(above)
            above = self._specs[above].parent if above in self._specs else None
        if len(seen) > MAX_COHORT_DEPTH:
            chain = f"{seen[0]} -> {seen[1]} -> ... -> {seen[-1]}"
            return (
                "CohortTooDeep",
                f"whose spec.parentName nests over {MAX_COHORT_DEPTH} deep: {chain}",
            )
        return None

    def _cohort(self, name: str) -> Account:
        """A cohort exists as soon as something names it."""
        if name not in self.cohorts:
            spec = self._specs.get(name) or Cohort(name)
            self.cohorts[name] = self._attach(Account(spec), spec.parent)
        return self.cohorts[name]

    def _attach(self, account: Account, cohort: str | None) -> Account:
        if cohort and cohort not in self.faults:
            account.parent = self._cohort(cohort)
            account.path += account.parent.path
        return account
