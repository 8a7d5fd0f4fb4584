"""Runs `closeknit serve` on a replay's clock, which stands still until the replay moves it.

    python stepped_serve.py FOLDER serve ...

closeknit prices evictions and waits for checkpoints by the clock, so it must see the trace's time.
It reads that from FOLDER/now. Whenever it has nothing more to decide, it writes the time and its
next timer to FOLDER/idle.
"""

import json
import sys
import time
from pathlib import Path

from msgspec.structs import replace

from closeknit.cli import main
from closeknit.engine import Engine

_POLL = 0.05


def follow(folder):
    now, first_seen = float((folder / "now").read_text()), {}
    next_wake, put_gang = Engine.next_wake, Engine.put_gang

    def step(engine):
        nonlocal now
        (folder / "idle.new").write_text(json.dumps([now, next_wake(engine)]))
        (folder / "idle.new").replace(folder / "idle")
        now = float((folder / "now").read_text())
        return now + _POLL

    def put_with_age(engine, gang, admission=None):
        # A job's age comes from the API server's stamp, and that is in real time.
        put_gang(engine, replace(gang, queued_at=first_seen.setdefault(gang.key, now)), admission)

    time.time = lambda: now
    Engine.next_wake, Engine.put_gang = step, put_with_age


if __name__ == "__main__":
    follow(Path(sys.argv.pop(1)))
    main()
