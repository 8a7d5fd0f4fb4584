"""What a test waits for before it asserts that something has not happened."""

import json
import time
from contextlib import suppress
from http.client import HTTPException

_TIMEOUT = 60


def _outstanding(serve, after=0):
    """What that replica has yet to do, as `observed.py` tells it. None unless it leads."""
    with suppress(OSError, HTTPException):
        status, body = serve.get(f"/outstanding?after={after}")
        assert status != 500, "observed.py no longer fits the controller"
        if status == 200:
            return json.loads(body)
    return None


def _ask_leader(sandbox, after=0):
    answers = (_outstanding(serve, after) for serve in sandbox._serves if serve.process.pid)
    return next((each for each in answers if each is not None), None)


def catch_up(sandbox, *, timers=0, needs_leader=True):
    """Wait until the leader has seen every object as it now is, decided, and finished its writes.

    With `timers`, also wait until whatever it then put off for up to that many seconds has been
    done. Explanations, queue statuses and Events may still follow. Returns whether a replica leads.
    """
    deadline = time.monotonic() + _TIMEOUT
    while (outstanding := _ask_leader(sandbox)) != []:
        if outstanding is None and not needs_leader:
            return False
        sandbox.processes.check()
        assert time.monotonic() < deadline, f"still waiting for {outstanding or 'a leader'}"
        time.sleep(0.05)
    if timers:
        assert _ask_leader(sandbox, timers) is not None, "the leader has gone"
        catch_up(sandbox)
    return True
