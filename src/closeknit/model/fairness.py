"""Fairness with a memory: the limits on users, and what is remembered of a ClusterQueue's past."""

from msgspec import Struct

from closeknit.model.decay import DecayedUsage
from closeknit.model.refusals import Refusal
from closeknit.model.text import plural
from closeknit.model.values import FrozenMap


class UserLimit(Struct, frozen=True):
    """The most GPUs that one user may hold in one ClusterQueue. None matches every name."""

    max_gpus: int
    cluster_queue: str | None = None
    user: str | None = None


class Users(Struct, frozen=True):
    """The settings for fairness among the users of each ClusterQueue."""

    half_life: float | None = None
    """How fast a user's past usage fades. It is None unless users take turns."""
    limits: tuple[UserLimit, ...] = ()

    def limit(self, queue: str, user: str) -> int | None:
        """The GPUs that a user may hold. An entry that names the user wins, and then the queue."""
        covering = (
            each
            for each in self.limits
            if user and each.user in (None, user) and each.cluster_queue in (None, queue)
        )
        best = min(covering, key=lambda e: (e.user is None, e.cluster_queue is None), default=None)
        return best.max_gpus if best else None


class QueueHistory(Struct, frozen=True):
    """The decayed averages of GPUs that are kept in a ClusterQueue's status."""

    queue: str
    users: DecayedUsage | None = None
    """What its users have held, by user."""
    borrowed: DecayedUsage | None = None
    """What it has borrowed, by resource."""
    cohorts: FrozenMap[DecayedUsage] = FrozenMap()
    """The same for each cohort above it, since Kueue's Cohort has no place to keep that."""


class UserLimitReached(Refusal, frozen=True):
    """The gang would take its user beyond the GPUs that one user may hold in its ClusterQueue."""

    reason = "UserLimitReached"
    user: str
    queue: str
    need: int
    held: int
    most: int

    @property
    def never(self) -> bool:
        return self.need > self.most

    def message(self) -> str:
        limit = (
            f"spec.users.limits in the SchedulerPolicy allows {self.user} "
            f"{plural(self.most, 'GPU')} in ClusterQueue {self.queue}"
        )
        if self.never:
            return f"It never fits its user's limit. It needs {self.need}, and {limit}."
        return (
            f"It would take its user over their limit: {limit}. They hold {self.held}, and it "
            f"needs {self.need} more, so it waits until their jobs give back "
            f"{plural(self.held + self.need - self.most, 'GPU')}."
        )
