"""A sandbox keeps to itself while it runs, and leaves nothing behind however it ends."""

import os
import signal
import socket
import subprocess
import sys
import time

import pytest

from closeknit.sandbox import Sandbox, SandboxError, free_port
from closeknit.sandbox.binaries import BIN_VARIABLE, PROGRAMS

OWNER = """
import sys
from closeknit.sandbox.processes import ProcessGroup
group = ProcessGroup()
wait = "import socket, sys, time; s = socket.create_connection(('127.0.0.1', int(sys.argv[1])))"
group.spawn("child", [sys.executable, "-c", wait + "; time.sleep(600)", sys.argv[1]])
sys.stdin.read()
"""


@pytest.mark.parametrize("name", ["SIGKILL", "SIGTERM", "SIGHUP", "SIGINT"])
def test_children_and_files_go_with_an_owner_that_cleans_up_nothing(name, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.settimeout(60)
        command = [sys.executable, "-c", OWNER, str(server.getsockname()[1])]
        environment = {**os.environ, "TMPDIR": str(tmp_path)}
        with subprocess.Popen(command, stdin=subprocess.PIPE, env=environment) as owner:
            child, _ = server.accept()
            assert list(tmp_path.iterdir())
            owner.send_signal(getattr(signal, name))
    with child:
        child.settimeout(60)
        assert child.recv(1) == b""
    deadline = time.monotonic() + 60
    while list(tmp_path.iterdir()):
        assert time.monotonic() < deadline
        time.sleep(0.05)


def test_a_bare_sandbox_heeds_no_proxy_and_cleans_up_after_an_exception(binaries, monkeypatch):
    for name in ("http_proxy", "HTTP_PROXY", "https_proxy", "HTTPS_PROXY", "ALL_PROXY"):
        monkeypatch.setenv(name, f"http://127.0.0.1:{free_port()}")
    monkeypatch.setenv("ETCD_DATA_DIR", "elsewhere")  # etcd refuses a variable that shadows a flag.
    sandbox = Sandbox(controller_manager=False, scheduler=False, kubelet=False)
    with pytest.raises(ZeroDivisionError), sandbox:
        pids = {process.name: process.pid for process in sandbox.processes.members}
        assert list(pids) == ["etcd", "kube-apiserver"]
        assert "kube-system" in sandbox.kubectl("get", "namespaces")
        assert sandbox.kubeconfig.stat().st_mode & 0o077 == 0
        raise ZeroDivisionError
    assert not sandbox.processes.folder.exists()
    for pid in (*pids.values(), sandbox.processes.id):
        with pytest.raises(ProcessLookupError):
            os.kill(pid, 0)


def test_a_program_that_crashes_is_named_with_its_last_words(tmp_path, monkeypatch):
    for name in PROGRAMS:
        ending = "echo disk is full; exit 3" if name == "etcd" else "exec sleep 600"
        (tmp_path / name).write_text(f"#!/bin/sh\n{ending}\n")
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv(BIN_VARIABLE, str(tmp_path))
    sandbox = Sandbox()
    with pytest.raises(SandboxError, match="etcd exited with status 3:\ndisk is full"):
        sandbox.start()
    assert not sandbox.processes.folder.exists()
