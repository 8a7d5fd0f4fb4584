"""The first process of a pid namespace: it runs a plan's set-up, and keeps its services running.

It ends when its standard input closes, and the kernel then kills everything in the namespace. So
closing that pipe is a power cut, and nothing outlives the pipe's owner, even after `kill -9`.
"""

import json
import os
import select
import subprocess
import sys
from contextlib import suppress
from pathlib import Path


def main(plan_file: Path) -> None:
    plan = json.loads(plan_file.read_text())
    os.chdir(plan_file.parent)
    outer_pid = Path("/proc/self").readlink()  # This is still the parent namespace's /proc.
    for command in (["mount", "-t", "proc", "proc", "/proc"], *plan["setup"]):
        subprocess.run(command, check=True)
    print(outer_pid, flush=True)

    running: dict[int, str] = {}
    while True:
        for name in plan["services"].keys() - running.values():
            running[_start(plan["services"][name], f"{name}.log")] = name
        if select.select([sys.stdin], [], [], 1)[0]:
            return
        with suppress(ChildProcessError):
            while ended := os.waitpid(-1, os.WNOHANG)[0]:
                running.pop(ended, None)


def _start(command: list[str], log: str) -> int:
    files = [
        (os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDONLY, 0),
        (os.POSIX_SPAWN_OPEN, 1, log, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600),
        (os.POSIX_SPAWN_DUP2, 1, 2),
    ]
    return os.posix_spawnp(command[0], command, os.environ, file_actions=files)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
