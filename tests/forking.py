"""Starts the tests' controllers by forking a process that has already imported them.

Importing is most of the cost of a start, and the tests start hundreds of controllers. This file is
also the script of that parent process, which ends when its standard input closes.
"""

import gc
import importlib
import itertools
import json
import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path


class ForkServer:
    """A parent of controllers. They all share its seed for hashes, and so the order of its sets."""

    def __init__(self):
        self._lock = threading.Lock()
        self._process = None
        self._serials = itertools.count()

    def ask(self, *request):
        with self._lock:
            if self._process is None:
                pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
                command = [sys.executable, __file__]
                self._process = subprocess.Popen(command, process_group=0, **pipes)
            asked = next(self._serials)
            print(json.dumps([asked, *request]), file=self._process.stdin, flush=True)
            for answered, answer in map(json.loads, self._process.stdout):
                if answered == asked:  # A test that timed out may have left an answer unread.
                    return answer
            raise AssertionError("the parent of the controllers has ended")

    def close(self):
        if self._process:
            self._process.communicate()


class Forked:
    """`observed.py` with those arguments. It has what a sandbox's `Process` needs of a `Popen`."""

    def __init__(self, server, arguments, log, group):
        self._server = server
        self._lock = threading.Lock()
        self.returncode = None
        log.touch()
        self.pid = server.ask(
            "fork", group.id, arguments, str(log), str(group.folder), group.environment
        )

    def poll(self):
        with self._lock:
            if self.returncode is None:
                self.returncode = self._server.ask("poll", self.pid)
            return self.returncode

    def wait(self, timeout=60):
        deadline = time.monotonic() + timeout
        while self.poll() is None:
            if time.monotonic() > deadline:
                raise subprocess.TimeoutExpired("closeknit", timeout)
            time.sleep(0.005)
        return self.returncode

    def terminate(self):
        self._send(signal.SIGTERM)

    def kill(self):
        self._send(signal.SIGKILL)

    def _send(self, number):
        with self._lock:  # The number of a process stays its own until `poll` has seen it end.
            if self.returncode is None:
                os.kill(self.pid, number)


def _answer_requests():
    """Returns only in a new child, with what that child was asked to be."""
    statuses = {}
    for serial, verb, number, *child in map(json.loads, sys.stdin):
        if verb == "poll":
            if statuses[number] is None:
                ended, status = os.waitpid(number, os.WNOHANG)
                statuses[number] = os.waitstatus_to_exitcode(status) if ended else None
            answer = statuses[number]
        elif answer := os.fork():
            os.setpgid(answer, number)
            statuses[answer] = None
        else:
            return child
        print(json.dumps([serial, answer]), flush=True)
    sys.exit()


def _become(arguments, log, folder, environment):
    with Path(os.devnull).open() as nothing, Path(log).open("ab") as output:
        for source, target in ((nothing, 0), (output, 1), (output, 2)):
            os.dup2(source.fileno(), target)
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    sys.argv[1:] = arguments


if __name__ == "__main__":
    observed = importlib.import_module("observed")
    importlib.import_module("closeknit.controller.server.main")
    gc.freeze()
    _become(*_answer_requests())
    observed.run()
