"""When a waiting gang is expected to start."""

import re

from msgspec import Struct

from closeknit.model.text import clock

_SENTENCES = re.compile(
    r" (Going by time limits, it|It) should (start|get its quota) by [^.]*\."
    r"| From the run times of finished jobs, it is estimated [^.]*\."
)


def without_start(message: str) -> str:
    """A message without the sentences that `ExpectedStart` has added to it."""
    return _SENTENCES.sub("", message)


class Estimate(Struct, frozen=True):
    """A range of start times that is meant to hold four times in five, and its middle."""

    earliest: float
    likely: float
    latest: float


class ExpectedStart(Struct, frozen=True):
    """What playing the queues forward says about one gang's start."""

    by: float | None = None
    """Its start if every job runs to its time limit, and those without one never end."""
    estimate: Estimate | None = None
    """Its start if jobs run as long as finished ones did."""
    awaits_jobs: bool = True
    """False where no job has to end before `by`."""
    checked: bool = False
    """The times are those of its quota. Its admission checks must then pass."""
    cut_short: bool = False
    """The budget of work ran out before its turn came, so a missing time proves nothing."""

    def sentences(self) -> list[str]:
        starts, found = "get its quota" if self.checked else "start", []
        if self.by is not None:
            opening = "Going by time limits, it" if self.awaits_jobs else "It"
            found.append(f"{opening} should {starts} by {clock(self.by)}.")
        if guess := self.estimate:
            found.append(
                f"From the run times of finished jobs, it is estimated to {starts} between "
                f"{clock(guess.earliest)} and {clock(guess.latest)}."
            )
        return found
