"""`closeknit simulate`."""

from pathlib import Path
from typing import Annotated

import typer

from closeknit.cli.options import Files, Format, Output


def simulate(
    trace: Annotated[str, typer.Option()],
    files: Files = None,
    output: Output = Format.TEXT,
    events: Path | None = None,
    checkpoint_every: str = "30m",
    restart_cost: str = "5m",
) -> None:
    """Replay a trace of jobs through the scheduler."""
    import msgspec
    from msgspec.structs import replace

    from closeknit.manifests.inventory import Inventory
    from closeknit.manifests.reading import read_files
    from closeknit.manifests.scalars import parse_duration
    from closeknit.model import Checkpoints
    from closeknit.simulator import figures
    from closeknit.simulator.cluster import to_cluster
    from closeknit.simulator.events import event_lines
    from closeknit.simulator.jobs import Habits
    from closeknit.simulator.loop import Replay
    from closeknit.simulator.screening import Screen
    from closeknit.simulator.traces import read_trace
    from closeknit.simulator.traces.drafting import Drafter, in_order

    inventory = Inventory()
    read_files(files or (), inventory)
    cluster = to_cluster(inventory)
    jobs = in_order(read_trace(trace, Drafter(cluster)))
    habits = Habits(parse_duration(checkpoint_every, "") or None, parse_duration(restart_cost, ""))
    told = Checkpoints(habits.checkpoint_every, habits.restart_cost)
    cluster = cluster.plus(replace(cluster.policy, checkpoints=told))
    replay = Replay(cluster.engine(), habits, Screen(cluster), lambda *_: 1.0)
    replay.play(jobs, lambda _: None)
    window = figures.steady_window(jobs) or figures.whole_window(jobs, replay.spells)
    found = figures.measure("closeknit", replay, window, cluster.capacity)
    if events:
        events.write_bytes(b"".join(event_lines(replay.log)))
    indent = 2 if output is Format.JSON else 0
    print(msgspec.json.format(msgspec.json.encode({"runs": [found]}), indent=indent).decode())
