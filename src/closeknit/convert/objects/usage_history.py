"""Reads and writes a ClusterQueue's usage history, which is JSON in one of its conditions.

Kueue's own CRD would prune a new field of the status, but it keeps a condition of any type.
"""

from typing import Annotated, TypeAlias

import msgspec
from msgspec import field

from closeknit.apis import keys
from closeknit.apis import kueue as wire
from closeknit.apis.meta import Wire
from closeknit.apis.scalars import FieldError
from closeknit.model import FrozenMap
from closeknit.model.decay import DecayedUsage
from closeknit.model.fairness import QueueHistory

CONDITION = f"{keys.OURS}UsageHistory"

_MAX_MESSAGE = 32_768
_Amount: TypeAlias = Annotated[float, msgspec.Meta(ge=0, le=1e15)]


class _Average(Wire, frozen=True):
    at: _Amount
    """In seconds since 1970."""
    gpus: dict[str, _Amount] = field(name="averageGPUs")


class _History(Wire, frozen=True):
    users: _Average | None = None
    borrowed: _Average | None = None
    cohorts: dict[str, _Average] = field(default_factory=dict)


def to_queue_history(obj: wire.ClusterQueue) -> QueueHistory | None:
    """None where the status keeps no history. Raises FieldError."""
    text = next((each.message for each in obj.status.conditions if each.type == CONDITION), None)
    if text is None:
        return None
    try:
        stored = msgspec.json.decode(text, type=_History)
    except msgspec.DecodeError as error:
        problem = f"it cannot be read, so this queue's past usage is left out ({error})"
        raise FieldError(f"status.conditions[{CONDITION}].message", problem) from None
    users, borrowed = (_read(each) if each else None for each in (stored.users, stored.borrowed))
    cohorts = FrozenMap({name: _read(each) for name, each in stored.cohorts.items()})
    return QueueHistory(obj.metadata.name, users, borrowed, cohorts)


def write_history(history: QueueHistory) -> str | None:
    """The condition's message, or None where there is nothing to keep.

    If not every user fits in a message, those who have used least are left out.
    """
    users = _written(history.users) if history.users else None
    borrowed = _written(history.borrowed) if history.borrowed else None
    stored = _History(users, borrowed, {name: _written(u) for name, u in history.cohorts.items()})
    while len(text := msgspec.json.encode(stored)) > _MAX_MESSAGE and users and users.gpus:
        for _ in range(1 + len(users.gpus) // 20):
            users.gpus.popitem()
    return text.decode() if users or borrowed or history.cohorts else None


def _read(average: _Average) -> DecayedUsage:
    return DecayedUsage(average.at, FrozenMap(average.gpus))


def _written(usage: DecayedUsage) -> _Average:
    """The largest amount comes first, and each has six significant digits."""
    largest_first = sorted(usage.amounts.items(), key=lambda each: (-each[1], each[0]))
    return _Average(usage.at, {name: float(f"{amount:.6g}") for name, amount in largest_first})
