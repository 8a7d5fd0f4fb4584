"""`closeknit demo`, as a user runs it."""

import os
import re
import signal
import socket
import subprocess
import sys
import threading
import time
from contextlib import closing, contextmanager, suppress
from http.client import HTTPConnection
from pathlib import Path

import pytest
from tracebacks import TRACEBACKS

from closeknit.sandbox.binaries import BIN_VARIABLE, CHANNEL_VARIABLE
from closeknit.sandbox.serve import CLOSEKNIT


def follow_logs(folder, process):
    """The demo makes its own sandboxes, and removes their logs with them."""
    while process.poll() is None:
        with suppress(FileNotFoundError):
            for log in folder.glob("*/closeknit-*.log"):
                TRACEBACKS.follow(log)
        time.sleep(0.2)


@contextmanager
def demo(folder, *arguments, command=CLOSEKNIT):
    """The running demo. Afterwards, nothing of it may be left in `folder`."""
    environment = {**os.environ, "TMPDIR": str(folder), "COLUMNS": "100"}
    environment.pop("FORCE_COLOR", None)
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    # Under nohup or in the background, the tests would hand down signals that are ignored.
    heeding = ["env", "--default-signal", *command, "demo", *arguments]
    with subprocess.Popen(heeding, env=environment, **pipes) as process:
        follower = threading.Thread(target=follow_logs, args=(folder, process))
        follower.start()
        try:
            yield process
        finally:
            process.kill()
            follower.join()
    assert list(folder.iterdir()) == []


def read_until(process, words):
    text = ""
    for line in process.stdout:
        text += line
        if words in line:
            return text
    pytest.fail(f"the demo ended without saying {words!r}:\n{text}")


def racks(act):
    return re.findall(r"b\d/r\d\d (\S{18}) ", act)


@pytest.mark.timeout(900)
def test_the_story_plays_and_the_cluster_is_handed_over(binaries, tmp_path):
    with demo(tmp_path, "--keep") as process:
        text = read_until(process, "Ctrl-C")
        assert "\x1b" not in text
        _, *acts, turn = re.split(r"\n(?:\d\. |Your turn)", text)
        whole, even, waits, starved, started, swap = (" ".join(act.split()) for act in acts)
        assert [rack.count("F") for rack in racks(whole) if "F" in rack] == [16]
        assert [rack.count("P") for rack in racks(even) if "P" in rack] == [16, 16]
        assert "16 + 16 nodes" in even
        assert "TopologyPlacementFailed" in waits
        assert [rack.count("D") for rack in racks(waits) if "D" in rack] == [16]
        assert ["E" in rack for rack in racks(starved)] == [True] * 24
        assert "TopologyPlacementFailed" in starved
        assert [rack.count("B") for rack in racks(started) if "B" in rack] == [16] * 8
        assert "".join(racks(started)).count("E") == "".join(racks(starved)).count("E") == 302
        previewed = re.search(r"GPU-hours.* evict (\d+) jobs", started)
        assert f"{previewed[1]} experiments made way" in started
        assert "127 of its pods never stopped" in swap
        assert [rack.count("B") for rack in racks(swap) if "B" in rack] == [16] * 8

        suggested = "\n".join(re.findall(r"^    (.*)", turn, re.MULTILINE))
        tried = subprocess.run(["sh", "-ec", suggested], capture_output=True, text=True)
        assert (tried.returncode, tried.stderr) == (0, "")
        assert "too-wide" in tried.stdout
        read_until(process, "mine (32 GPUs)")
        address = re.search(r"dashboard is at http://(127\.0\.0\.1:\d+)/", turn)[1]
        with closing(HTTPConnection(address, timeout=60)) as link:
            link.request("GET", "/api/overview")
            assert b"default/mine" in link.getresponse().read()

        [kubeconfig] = tmp_path.glob("*/kubeconfig")
        port = int(re.search(r"127\.0\.0\.1:(\d+)", kubeconfig.read_text())[1])
        process.send_signal(signal.SIGINT)
        assert "Traceback" not in process.stdout.read()
        assert process.wait() == 130
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(("127.0.0.1", port))


def test_without_keep_it_ends_by_itself(binaries, tmp_path):
    shortened = (
        "from closeknit import cli; from closeknit.sandbox import story; "
        "story.play = story._whole_in_a_rack; cli.main()"
    )
    with demo(tmp_path, command=(sys.executable, "-c", shortened)) as process:
        assert "demo --keep" in process.stdout.read()
        assert process.wait() == 0


def test_an_empty_cluster_is_handed_over_for_the_tutorial(binaries, tmp_path):
    nodes = Path(__file__).parents[2] / "examples/nvl72/1-nodes.yaml"
    with demo(tmp_path, "--empty") as process:
        exports = re.findall(r"^    (export .*)", read_until(process, "Ctrl-C"), re.MULTILINE)
        script = "\n".join([*exports, "kubectl get nodes,cq -o name"])
        assert subprocess.check_output(["sh", "-ec", script]) == b""
        subprocess.check_output(["sh", "-ec", f'{script}; kubectl create -f "$0"', nodes])
        read_until(process, "r04")
        process.send_signal(signal.SIGINT)
        assert "Traceback" not in process.stdout.read()
        assert process.wait() == 130


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_during_start_up_ends_it_quietly(binaries, tmp_path, number):
    with demo(tmp_path) as process:
        while process.poll() is None and not list(tmp_path.glob("*/kubeconfig")):
            time.sleep(0.02)
        process.send_signal(number)
        assert (process.stdout.read(), process.wait()) == ("", 128 + number)


def test_without_the_programs_it_points_to_plan(tmp_path_factory, tmp_path, monkeypatch):
    monkeypatch.delenv(BIN_VARIABLE, raising=False)
    monkeypatch.setenv(CHANNEL_VARIABLE, tmp_path_factory.mktemp("empty").as_uri())
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
    with demo(tmp_path) as process:
        text = process.stdout.read()
        assert process.wait() == 1
    assert "cannot install Kubernetes" in text
    assert "closeknit plan" in text
    assert "Traceback" not in text
