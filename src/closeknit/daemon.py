"""The logging and signal handling that the long-running commands share."""

import asyncio
import json
import logging
import signal
from collections.abc import Coroutine
from contextlib import suppress
from datetime import UTC, datetime

from closeknit.errors import InputError
from closeknit.kube import KubeError

FIELDS = "fields"
"""The key in a log call's `extra` whose mapping is added to the line."""


class JsonFormatter(logging.Formatter):
    """Formats a log record as one line of JSON.

    The line is ASCII, so that no name can end it or move a terminal's cursor.
    """

    def format(self, record: logging.LogRecord) -> str:
        at = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        line = {"time": at.replace("+00:00", "Z"), "level": record.levelname.lower()}
        line |= {**getattr(record, FIELDS, {}), "message": record.getMessage()}
        if record.exc_info:
            line["error"] = self.formatException(record.exc_info)
        return json.dumps(line)


def run_until_signal(work: Coroutine[object, object, None]) -> None:
    """Run `work` until SIGTERM or SIGINT. Raises InputError if the cluster is unreachable."""
    handler = logging.StreamHandler()
    handler.setFormatter(JsonFormatter())
    logging.basicConfig(handlers=[handler])
    logging.getLogger("closeknit").setLevel(logging.INFO)
    # Its loaders log what they then raise, and that is reported already.
    logging.getLogger("kubernetes_asyncio").setLevel(logging.CRITICAL)
    try:
        asyncio.run(_until_signal(work))
    except KubeError as error:
        raise InputError(str(error)) from error


async def _until_signal(work: Coroutine[object, object, None]) -> None:
    task = asyncio.create_task(work)
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, task.cancel)
    with suppress(asyncio.CancelledError):
        await task
