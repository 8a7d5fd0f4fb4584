"""Cleans up after a sandbox whose owner died without doing so, even by SIGKILL.

It runs as a script and leads the process group of the sandbox's programs. Its standard input is a
pipe from the owner, which closes when the owner ends, however it ends.
"""

import os
import shutil
import signal
import sys
import time
from pathlib import Path


def _clean_up_after(folder: Path) -> None:
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    sys.stdin.buffer.read()
    group = os.getpid()
    # A leader cannot leave its group, so a child that can survives to remove the folder.
    if os.fork():
        os.wait()
        return
    os.setsid()
    os.killpg(group, signal.SIGKILL)
    for _ in range(50):  # A dying program may still create a file.
        time.sleep(0.1)
        shutil.rmtree(folder, ignore_errors=True)
        if not folder.exists():
            return


if __name__ == "__main__":
    _clean_up_after(Path(sys.argv[1]))
