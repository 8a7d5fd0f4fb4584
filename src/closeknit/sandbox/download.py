"""Installs conda packages with a progress bar. The only module that needs the `sandbox` extra.

It is a process of its own, because rattler's threads can crash an interpreter that is exiting.
"""

import asyncio
import os
import signal
import sys
from collections.abc import Sequence
from pathlib import Path

import rattler
from rich.console import Console
from rich.progress import BarColumn, DownloadColumn, Progress, TimeElapsedColumn

# A dependency of kubernetes-server that holds only the kubelet and kube-proxy.
_ONLY_IF_NAMED = "kubernetes-node"


class _Reporter(rattler.InstallerReporter):
    """Sums the packages' downloads into one bar. An operation's number is its token throughout."""

    def __init__(self, progress: Progress, total: int) -> None:
        self._progress = progress
        self._task = progress.add_task("", total=total)
        self._received: dict[int, int] = {}

    def on_populate_cache_start(self, operation: int, package_name: str) -> int:
        return operation

    def on_download_start(self, cache_entry: int) -> int:
        return cache_entry

    def on_download_progress(self, download_idx: int, progress: int, total: int | None) -> None:
        self._received[download_idx] = progress
        self._progress.update(self._task, completed=sum(list(self._received.values())))


async def download(
    channel: str, specs: Sequence[str], prefix: Path, home: Path, cache: Path
) -> None:
    """Install into `prefix`, for use once that folder has been moved to `home`."""
    solved = await rattler.solve(
        [channel],
        specs,
        gateway=rattler.Gateway(cache_dir=cache / "index"),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    named = any(spec.startswith(_ONLY_IF_NAMED) for spec in specs)
    records = [record for record in solved if named or record.name.normalized != _ONLY_IF_NAMED]
    size = sum(record.size or 0 for record in records)
    columns = (BarColumn(), DownloadColumn(), TimeElapsedColumn())
    with Progress(*columns, console=Console(stderr=True)) as progress:
        await rattler.install(
            records,
            prefix,
            alternative_target_prefix=home,
            cache_dir=cache / "packages",
            execute_link_scripts=False,
            show_progress=False,
            # The protocol gives every hook a default, which mypy takes for abstract.
            reporter=_Reporter(progress, size),  # type: ignore[abstract]
        )


def _main(channel: str, prefix: str, home: str, cache: str, *specs: str) -> int:
    if signal.getsignal(signal.SIGINT) != signal.SIG_IGN:
        signal.signal(signal.SIGINT, signal.SIG_DFL)  # No traceback on Ctrl-C.
    try:
        asyncio.run(download(channel, specs, Path(prefix), Path(home), Path(cache)))
    except Exception as error:  # rattler's errors share no base class.
        print(error, flush=True)
        return 1
    return 0


if __name__ == "__main__":
    os._exit(_main(*sys.argv[1:]))
