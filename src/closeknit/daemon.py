"""What the long-running commands share: their log, and how they stop."""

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
    """One object a line, in ASCII, so that no name can end a line or move a terminal's cursor."""

    def format(self, record: logging.LogRecord) -> str:
        at = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        line = {"time": at.replace("+00:00", "Z"), "level": record.levelname.lower()}
        line |= {**getattr(record, FIELDS, {}), "message": record.getMessage()}
        if record.exc_info:
            line["error"] = self.formatException(record.exc_info)
        return json.dumps(line)


def run_until_signal(work: Coroutine[object, object, None]) -> None:
    """SIGTERM and SIGINT cancel the work. Raises InputError where the cluster is out of reach."""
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
