"""Reads and writes the run times that a ClusterQueue's status keeps.

They are the message of a condition, because Kueue's own CRD prunes every field that it lacks.
"""

from typing import Annotated

import msgspec

from closeknit.apis import keys
from closeknit.apis.kueue import ClusterQueueStatus
from closeknit.apis.scalars import FieldError
from closeknit.model.run_times import LAST_SIZE, LAST_STEP, RunTimes

CONDITION = f"{keys.OURS}RunTimes"

_Size = Annotated[int, msgspec.Meta(ge=0, le=LAST_SIZE)]
_Step = Annotated[int, msgspec.Meta(ge=0, le=LAST_STEP)]
_Weight = Annotated[float, msgspec.Meta(gt=0, le=1e6)]


class _Stored(msgspec.Struct):
    jobs: Annotated[int, msgspec.Meta(ge=0, le=2**53)]
    sizes: dict[_Size, dict[_Step, _Weight]]


def write_run_times(times: RunTimes) -> str | None:
    """The condition's message, or None where no job has finished yet."""
    return msgspec.json.encode(times).decode() if times.jobs else None


def to_run_times(status: ClusterQueueStatus) -> RunTimes:
    """Raises FieldError."""
    text = next((each.message for each in status.conditions if each.type == CONDITION), None)
    if text is None:
        return RunTimes()
    try:
        stored = msgspec.json.decode(text, type=_Stored)
    except msgspec.DecodeError as error:
        problem = f"it cannot be read, so no start is estimated from it ({error})"
        raise FieldError(f"status.conditions[{CONDITION}].message", problem) from None
    return RunTimes(stored.jobs, stored.sizes)
