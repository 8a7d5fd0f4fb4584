"""Runs a page's shell blocks in one shell, as a reader would. CONTRIBUTING.md has the rules."""

import os
import re
import signal
import subprocess
import time
from contextlib import suppress
from typing import NamedTuple

_BLOCK = re.compile(
    r"^(<!-- not run: [^\n]+ -->\n)?```sh\n(.*?)^```\n(?:\n```text\n(.*?)^```\n)?", re.M | re.S
)
_PATIENCE = 60


class Step(NamedTuple):
    commands: str
    shown: list[str]


def steps(page):
    found = _BLOCK.findall(text := page.read_text())
    accounted = sum(2 + 2 * bool(shown) for _, _, shown in found)
    assert text.count("```") == accounted, f"{page.name} has a block that is neither run nor exempt"
    return [Step(commands, shown.splitlines()) for exempt, commands, shown in found if not exempt]


def prints(output, shown):
    """Whether each shown line is part of a line of the output, whatever the spacing."""
    printed = [" ".join(line.split()) for line in output.splitlines()]
    patterns = (".*".join(map(re.escape, " ".join(line.split()).split(" ... "))) for line in shown)
    return all(any(re.search(pattern, line) for line in printed) for pattern in patterns)


def follow(page, folder, environment):
    """A block whose output is shown is tried until it prints that, so it must only read."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
    with subprocess.Popen("bash", cwd=folder, env=environment, process_group=0, **pipes) as shell:
        try:
            shell.stdin.write("set -E -o pipefail; trap failed=1 ERR\n")
            for number, step in enumerate(steps(page)):
                _take(step, shell, folder / f"step-{number}.sh")
        finally:
            with suppress(ProcessLookupError):
                os.killpg(shell.pid, signal.SIGKILL)


def _take(step, shell, script):
    script.write_text(step.commands)
    log, deadline = script.with_suffix(".log"), time.monotonic() + _PATIENCE
    while True:
        shell.stdin.write(f"failed=0; . ./{script.name} &>{log.name} </dev/null; echo $failed\n")
        succeeded, output = shell.stdout.readline() == "0\n", log.read_text()
        if done := succeeded and prints(output, step.shown):
            break
        if not step.shown or time.monotonic() > deadline:
            break
        time.sleep(0.5)
    print(f"$ {step.commands}{output}")
    assert done, f"{step.commands}printed:\n{output}\nThe page shows: {step.shown}"
