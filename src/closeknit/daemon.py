"""What the long-running commands share: their log, and how they stop."""

import asyncio
import logging
import signal
from collections.abc import Coroutine
from contextlib import suppress

from closeknit.errors import InputError
from closeknit.kube import KubeError
from closeknit.views.text import plain


class _PlainFormatter(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:
        return plain(super().formatMessage(record))


def run_until_signal(work: Coroutine[object, object, None]) -> None:
    """SIGTERM and SIGINT cancel the work. Raises InputError where the cluster is out of reach."""
    handler = logging.StreamHandler()
    handler.setFormatter(_PlainFormatter("%(asctime)s %(levelname)s %(message)s"))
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
