"""A cooldown that keeps gangs from preempting each other in an endless cycle.

Evicting a gang further back in the queue cannot cycle, since an earlier gang is left running. But
reclaiming and fair sharing may evict a gang that is ahead. So a gang that started that way, and was
then evicted, may not do so again until some time has passed and something else has changed.
"""

from math import inf

_SHORTEST = 600.0


class PreemptionCooldowns:
    """Tracks which gangs may not, for now, evict gangs that are ahead of them."""

    def __init__(self) -> None:
        self._overtakers: set[str] = set()
        self._cooldowns: dict[str, tuple[float, int]] = {}
        self._changes = 0

    def note_change(self) -> None:
        """A gang has ended, or a node or a setting has changed."""
        self._changes += 1

    def overtook(self, key: str) -> None:
        self._overtakers.add(key)

    def displaced(self, key: str, now: float) -> float | None:
        """Returns the earliest end of the cooldown that this begins, if it begins one."""
        if key not in self._overtakers:
            return None
        self._overtakers.remove(key)
        self._cooldowns[key] = now + _SHORTEST, self._changes
        return now + _SHORTEST

    def restore(self, key: str, until: float) -> None:
        """Take over one that an earlier engine began. The restart counts as a change."""
        self._cooldowns.setdefault(key, (until, -1))

    def forget(self, key: str) -> None:
        self._overtakers.discard(key)
        self._cooldowns.pop(key, None)
        self.note_change()

    def earliest_end(self, key: str) -> float:
        return self._cooldowns[key][0] if key in self._cooldowns else inf

    def binds(self, key: str, now: float) -> bool:
        cooldown = self._cooldowns.get(key)
        return cooldown is not None and (now < cooldown[0] or cooldown[1] == self._changes)
