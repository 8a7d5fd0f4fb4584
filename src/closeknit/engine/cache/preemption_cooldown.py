"""What makes evictions stop.

An eviction of a gang further back in line cannot be part of an endless round by itself: each one
leaves an earlier gang running. Reclaiming and fair sharing may also evict a gang that is ahead, and
together with the others that can go in a circle. So a gang that started that way, and was then
displaced, may not do so again until some time has passed and something else has changed.
"""

_SHORTEST = 600.0


class PreemptionCooldowns:
    def __init__(self) -> None:
        self._upstarts: set[str] = set()
        self._cooldowns: dict[str, tuple[float, int]] = {}
        self._news = 0

    def news(self) -> None:
        """A gang has ended, or a node or a setting has changed."""
        self._news += 1

    def overtook(self, key: str) -> None:
        self._upstarts.add(key)

    def displaced(self, key: str, now: float) -> None:
        if key in self._upstarts:
            self._upstarts.remove(key)
            self._cooldowns[key] = now + _SHORTEST, self._news

    def forget(self, key: str) -> None:
        self._upstarts.discard(key)
        self._cooldowns.pop(key, None)
        self.news()

    def earliest_end(self, key: str) -> float | None:
        return self._cooldowns[key][0] if key in self._cooldowns else None

    def binds(self, key: str, now: float) -> bool:
        cooldown = self._cooldowns.get(key)
        return cooldown is not None and (now < cooldown[0] or cooldown[1] == self._news)
