"""When to evict: a short wait often lets the victims reach a checkpoint first."""

from collections.abc import Collection

from closeknit.engine.nodes.occupancy import AdmittedGang
from closeknit.engine.preemption.cost import lost_work, next_checkpoint
from closeknit.engine.queueing.attempt import SchedulingAttempt

_WORTH_OF_WAITING = 0.05
"""A GPU-second of the gang's delay, in GPU-seconds of lost work. Delay destroys nothing."""
_JUST_AFTER = 1.0


def best_moment(
    attempt: SchedulingAttempt, victims: Collection[AdmittedGang], deadline: float
) -> float:
    """Now, or just after one of the victims' checkpoints, whichever wastes least."""
    checkpoints, now = attempt.policy.checkpoints, attempt.now
    coming = (next_checkpoint(victim, checkpoints, now) + _JUST_AFTER for victim in victims)

    def waste(moment: float) -> float:
        lost = sum(lost_work(victim, checkpoints, moment) for victim in victims)
        return lost + _WORTH_OF_WAITING * attempt.gang.gpus * (moment - now)

    return min([now, *sorted({moment for moment in coming if moment <= deadline})], key=waste)
