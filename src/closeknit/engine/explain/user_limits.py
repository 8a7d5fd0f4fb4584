"""The jobs that keep a waiting gang's user at their limit."""

from closeknit.engine.cache.state import State
from closeknit.engine.quota.usage_history import gpus_held
from closeknit.model import Blocker
from closeknit.model.fairness import UserLimitReached
from closeknit.model.text import plural

_MAX_LISTED = 24


def jobs_of_user(state: State, refusal: UserLimitReached) -> tuple[Blocker, ...]:
    """The user's admitted jobs in that ClusterQueue: those that end soonest, then the largest."""
    own = [
        each
        for each in state.admitted.values()
        if each.gang.user == refusal.user and each.queue == refusal.queue and gpus_held(each)
    ]
    own.sort(key=lambda each: (each.end, -gpus_held(each), each.gang.key))
    held = ((each.gang.ref, plural(gpus_held(each), "GPU")) for each in own[:_MAX_LISTED])
    return tuple(
        Blocker("job", name, f"{name} belongs to the same user, and holds {gpus}.")
        for name, gpus in held
    )
