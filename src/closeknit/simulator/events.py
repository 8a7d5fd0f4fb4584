"""The event log: one JSON object a line."""

from collections.abc import Iterable, Iterator
from typing import Any

import msgspec

from closeknit.model import Hold
from closeknit.simulator.jobs import Change, Ending, RunInterval, Unplaced
from closeknit.simulator.replay import Entry


def event_lines(log: Iterable[Entry]) -> Iterator[bytes]:
    for time, event, job, detail in log:
        line: dict[str, Any] = {"time": time, "job": job and job.gang.key, "event": event}
        match detail:
            case RunInterval() if event in ("start", "swap", "resume"):
                line["nodes"] = detail.nodes
                if detail.estimate:
                    line["allReduceGBps"] = round(detail.estimate.all_reduce, 3)
            case RunInterval(ending=Ending.EVICTED):
                line |= {"reason": detail.cause, "lostGPUSeconds": round(detail.lost, 3)}
            case RunInterval(ending=Ending.TIMED_OUT):
                line["reason"] = "TimeLimit"
            case RunInterval(ending=Ending.FAULTED):
                line["lostGPUSeconds"] = round(detail.lost, 3)
            case Change():
                line["node"] = detail.node
            case Hold():
                line["held"] = detail.nodes
            case Unplaced():
                line |= {"reason": detail.reason, "message": detail.message}
        yield msgspec.json.encode(line) + b"\n"
