"""What an eviction costs, in GPU-seconds."""

from math import inf

from closeknit.engine.nodes.occupancy import AdmittedGang
from closeknit.model import Checkpoints

DISTURBANCE = 3 * 3600
"""For each job, whatever its size: somebody's run stopped."""
LOST_PLACE = 9 * 3600
"""For each job that also loses its place in line, as it does where short jobs go first."""
STRANDING = 3600
"""For each GPU of a victim that cannot start again at once."""


def _checkpoint_schedule(victim: AdmittedGang, checkpoints: Checkpoints) -> tuple[float, float]:
    """The last moment known to be saved, and the time between checkpoints."""
    gang, since = victim.gang, victim.at
    if gang.last_checkpoint is not None:
        since = max(since, gang.last_checkpoint)
    return since, gang.checkpoint_interval or checkpoints.interval or inf


def lost_work(victim: AdmittedGang, checkpoints: Checkpoints, now: float) -> float:
    """Work since the last checkpoint. A job that declares none loses all since it started."""
    since, interval = _checkpoint_schedule(victim, checkpoints)
    return max(0.0, now - since) % interval * victim.gpus


def next_checkpoint(victim: AdmittedGang, checkpoints: Checkpoints, now: float) -> float:
    since, interval = _checkpoint_schedule(victim, checkpoints)
    return max(now, since) - max(0.0, now - since) % interval + interval


def eviction_price(victim: AdmittedGang, checkpoints: Checkpoints, now: float) -> int:
    restart = checkpoints.restart_cost * victim.gpus
    return round(lost_work(victim, checkpoints, now) + restart) + DISTURBANCE
