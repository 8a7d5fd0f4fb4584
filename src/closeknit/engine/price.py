"""What an eviction costs, in GPU-seconds."""

from closeknit.engine.state import Running
from closeknit.model import Checkpoints

DISTURBANCE = 2 * 3600
"""For each job, whatever its size: somebody's run stopped."""
STRANDING = 3600
"""For each GPU of a victim that cannot start again at once."""


def lost_work(running: Running, checkpoints: Checkpoints, now: float) -> float:
    """Work since the last checkpoint. A job that declares none loses all since it started."""
    gang, since = running.gang, running.admission.at
    if gang.last_checkpoint is not None:
        since = max(since, gang.last_checkpoint)
    seconds = max(0.0, now - since)
    if interval := gang.checkpoint_interval or checkpoints.interval:
        seconds %= interval
    return seconds * running.gpus


def eviction_price(running: Running, checkpoints: Checkpoints, now: float) -> int:
    restart = checkpoints.restart_cost * running.gpus
    return round(lost_work(running, checkpoints, now) + restart) + DISTURBANCE
