"""Node faults for a replay: drawn at a rate, or taken from the InfiniteHBD trace."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from random import Random
from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Struct

from closeknit.apis.scalars import parse_duration
from closeknit.errors import InputError, in_file
from closeknit.files.text import read_text
from closeknit.simulator.jobs import Change
from closeknit.simulator.metrics import DAY
from closeknit.simulator.options import parse_options

_MAX_FAULTS = 1_000_000
_EXAMPLE = "mtbf=240d,repair=20h,seed=1 or FILE,servers=400,seed=1"


class _Rate(Struct, forbid_unknown_fields=True):
    mtbf: str
    repair: str = "20h"
    seed: int = 1


class _Fleet(Struct, forbid_unknown_fields=True):
    servers: Annotated[int, Meta(ge=1, le=1_000_000)] = 400
    """The file leaves out servers that never failed. Its publisher watched this many."""
    seed: int = 1


class _Event(Struct):
    node_id: str
    event_time: Annotated[float, Meta(ge=0, le=1e5)]
    """In days."""
    event_type: Literal["fault_start", "fault_end"]


def read_faults(source: str, nodes: Sequence[str], start: float, end: float) -> list[Change]:
    """The faults and repairs that `--faults` asks for, in time order.

    No fault begins after `end`, and each is repaired. Raises InputError.
    """
    path, _, options = (source, "", "") if Path(source).is_file() else source.partition(",")
    with in_file(f"--faults {path}"):
        if "=" in path and not Path(path).is_file():
            outages = _drawn(parse_options(source, _Rate, _EXAMPLE), nodes, start, end)
        else:
            fleet = parse_options(options, _Fleet, _EXAMPLE)
            outages = _replayed(path, fleet, nodes, start, end)
        changes = [
            Change(round(time, 3), node, step)
            for node, down, up in outages
            for time, step in ((max(down, start), 1), (up, -1))
        ]
    return sorted(changes, key=lambda change: change.time)


def _drawn(
    rate: _Rate, nodes: Sequence[str], start: float, end: float
) -> Iterator[tuple[str, float, float]]:
    """Each node fails at random, and takes the same time to repair."""
    between, repair = parse_duration(rate.mtbf, "mtbf"), parse_duration(rate.repair, "repair")
    _check_count(len(nodes) * (end - start), between and between + repair)
    for node in nodes:
        random, time = Random(f"{rate.seed} {node}"), start
        while (time := time + random.expovariate(1 / between)) < end:
            yield node, time, time + repair
            time += repair


def _histories(path: str) -> list[list[tuple[float, float]]]:
    """Each server's outages, in seconds. One that is never repaired ends with the file."""
    try:
        events = msgspec.json.decode(read_text(path), type=list[_Event])
    except msgspec.DecodeError as error:
        raise InputError(f"not a list of node_id, event_time and event_type: {error}") from None
    events.sort(key=lambda event: (event.event_time, event.event_type == "fault_end"))
    if not events or not events[-1].event_time:
        raise InputError("it holds no event after day 0")
    begun: dict[str, list[float]] = defaultdict(list)
    outages: dict[str, list[tuple[float, float]]] = defaultdict(list)
    for event in events:
        time, open_ = event.event_time * DAY, begun[event.node_id]
        if event.event_type == "fault_start":
            open_.append(time)
        else:
            outages[event.node_id].append((open_.pop(0) if open_ else 0.0, time))
    for server, times in begun.items():
        outages[server] += ((time, events[-1].event_time * DAY) for time in times)
    return [outages[server] for server in sorted(outages)]


def _replayed(
    path: str, fleet: _Fleet, nodes: Sequence[str], start: float, end: float
) -> Iterator[tuple[str, float, float]]:
    """Each node plays one server. The file is a loop, which each fleet of nodes enters anywhere."""
    histories = _histories(path)
    if fleet.servers < len(histories):
        raise InputError(f"it names {len(histories)} servers; give their number as servers=N")
    random = Random(fleet.seed)
    length = max(up for history in histories for _, up in history)
    _check_count(sum(map(len, histories)) * len(nodes) * (end - start), length * fleet.servers)
    shuffled = random.sample(nodes, len(nodes))
    for first in range(0, len(nodes), fleet.servers):
        began = start - random.random() * length
        servers = random.sample(range(fleet.servers), fleet.servers)
        for node, server in zip(shuffled[first:], servers, strict=False):
            for down, up in histories[server] if server < len(histories) else ():
                for lap in range(int((end - began) // length) + 1):
                    zero = began + lap * length
                    if zero + up >= start and zero + down < end:
                        yield node, zero + down, zero + up


def _check_count(node_seconds: float, between: float) -> None:
    if node_seconds >= between * _MAX_FAULTS:
        raise InputError(f"that would be over {_MAX_FAULTS:,} faults")
