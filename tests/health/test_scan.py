"""`closeknit health scan`, as a user runs it."""

import gzip
import io
import json

import pytest
from samples import nccl, xid

PUBLIC = {
    "dcgmi-diag-r1.json": ("healthy", []),
    "dcgmi-diag-r2.json": ("healthy", []),
    "dcgmi-diag-r3.json": ("healthy", []),
    "dcgmi-health.json": ("healthy", []),
    "dmesg-xid-119.log": ("faulty", [(119, "0000:9b:00", 5)]),
    "dmesg-xid-13-109.excerpt.txt": (
        "suspect",
        [(109, "0000:cb:00", 1), (None, None, 1), (13, "0000:cb:00", 3)],
    ),
    "dmesg-xid-13-43.log": ("healthy", [(13, "0000:38:00", 16), (43, "0000:38:00", 1)]),
    "dmesg-xid-79-sxid-20034.excerpt.txt": (
        "faulty",
        [
            (79, "0000:91:00", 1),
            (20034, "0000:06:00.0", 1, 48),
            (20034, "0000:05:00.0", 2, 62, 63),
            (20034, "0000:07:00.0", 1, 37),
        ],
    ),
    "fabricmanager.log": ("healthy", [(12028, "0000:86:00.0", 1, 61)]),
    "kmsg-no-xid.log": ("healthy", []),
    "kmsg-peermem.log": ("healthy", [(None, None, 7)]),
    "nvidia-smi-capture-h100.txt": ("healthy", []),
    "nvlink-errors.excerpt.txt": ("healthy", []),
    "nvlink-status-a100-all-inactive.txt": ("faulty", [("inactive", "GPU 6", 1)]),
    "nvlink-status-a100-ok.txt": ("healthy", []),
    "nvlink-status-v100-some-inactive.txt": (
        "suspect",
        [
            ("inactive", "GPU 3", 1, 3, 5),
            ("inactive", "GPU 4", 1, 1),
            ("inactive", "GPU 5", 1, 0, 4),
            ("inactive", "GPU 6", 1, 1),
        ],
    ),
    "syslog-ib-link-flap.log": ("suspect", [(None, "ib6", 6)]),
    "../fabric/nvidia-smi-q-gb200.xml": ("healthy", []),
    "../fabric/nvidia-smi-q-gb300.xml": ("healthy", []),
    "../fabric/nvidia-smi-q-h100.xml": ("healthy", []),
}
BANDWIDTHS = {
    "nccl-allreduce-a100-1node.log": (235.26, 68.4048),
    "nccl-allreduce-dgxc.excerpt.log": (479.90, 159.151),
    "nccl-allreduce-efa-mpi-prefix.excerpt.log": (437.79, 52.9753),
    "nccl-allreduce-ib-k8s.excerpt.log": (188.53, 53.7098),
    "nccl-allreduce-roce-k8s.excerpt.log": (22.92, 7.76739),
    "nccl-allreduce-slurm.excerpt.log": (191.05, 113.289),
    "nccl-k80-2node.log": (0.61, 0.565546),
}


@pytest.fixture
def scan(cli):
    def run(*files):
        status, output, errors = cli("health", "scan", *files, "-o", "json")
        assert (status, errors) == (0, "")
        return json.loads(output)

    return run


@pytest.mark.parametrize("name", PUBLIC)
def test_public_logs(scan, shared, name):
    report = scan(shared / "data/health" / name)
    found = [(f["code"], f["device"], f["count"], *f.get("links", ())) for f in report["findings"]]
    assert (report["verdict"], found) == PUBLIC[name]


@pytest.mark.parametrize("name", BANDWIDTHS)
def test_public_all_reduce_logs(scan, shared, name):
    report = scan(shared / "data/health" / name)
    (run,) = report["files"][0]["runs"]
    assert (report["busBandwidthGBps"], run["averageBusBandwidthGBps"]) == BANDWIDTHS[name]
    assert (report["verdict"], report["findings"]) == ("healthy", [])


def test_public_diagnostic_of_the_wrong_shape(cli, shared):
    status, _, errors = cli("health", "scan", shared / "data/health/dcgmi-diag-malformed.json")
    assert status == 2
    assert "test_categories" in errors


@pytest.mark.parametrize(
    "content",
    [
        b"",
        b"Dear diary: Xid 79 again.\n",
        b"apiVersion: v1\nkind: Node\n",
        b'{"status": "Pass"}',
        b"<html><body>502</body></html>",
        b"2025-01-01T00:00:00Z INFO main: started\n",
        b"2025-01-01T00:00:00.123456789Z Epoch 1: loss 2.5\n",
        b"[Sun Feb 23 16:24:18 2025] [error] no such page\n",
        b"GPU 0: NVIDIA H100 (UUID: GPU-1)\n",
        bytes(range(256)),
    ],
)
def test_an_unknown_kind_is_never_healthy(cli, tmp_path, content):
    (tmp_path / "good").write_text("[    1.000000] usb 1-1: new device\n")
    (tmp_path / "odd").write_bytes(content)
    status, output, errors = cli("health", "scan", tmp_path)
    assert (status, output) == (2, "")
    (line,) = errors.splitlines()
    assert f"{tmp_path / 'odd'}: " in line


@pytest.mark.parametrize(
    "save",
    [
        lambda text: gzip.compress(text.encode()),
        lambda text: text.replace("\n", "\r\n").encode("utf-16"),
        lambda text: text.encode("utf-16-be"),
        lambda text: b"\0" * 4099 + text.encode(),
        lambda text: b"[ 0.100000] caf\xe9\n" + text.encode(),
        lambda text: text.replace("Xid", "\x1b[01;31m\x1b[KXid\x1b[m\x1b[K").encode(),
    ],
)
def test_standard_input_however_it_was_saved(scan, monkeypatch, save):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(save(xid(79) + "\n"))))
    report = scan("-")
    assert report["verdict"] == "faulty"
    assert report["findings"][0].items() >= {
        ("source", "xid"),
        ("code", 79),
        ("device", "0000:91:00"),
    }


def test_a_logs_own_text_cannot_drive_the_terminal(cli, tmp_path):
    (tmp_path / "log").write_text(xid(999, "\x1b]0;title\x07 [bold]"))
    _, output, _ = cli("health", "scan", tmp_path / "log")
    assert output.startswith("Verdict: suspect\n")
    assert "\\x1b]0;title\\x07 [bold]" in output


def test_logs_of_like_nodes_are_compared(scan, tmp_path):
    for number, bus in enumerate([480, 470, 380, 485]):
        (tmp_path / f"{number}.log").write_text(nccl(bus, [f"n{number}"]))
    (tmp_path / "older.log").write_text(nccl(230, ["a1"], model="A100"))
    report = scan(tmp_path)
    assert [(f["code"], f["device"]) for f in report["findings"]] == [("unconfirmed", "n2")]
    assert (report["verdict"], report["nextTests"]) == ("suspect", [["n2"]])

    (tmp_path / "retest.log").write_text(nccl(384, ["n2"]))
    report = scan(tmp_path)
    (finding,) = report["findings"]
    assert finding["code"] == "slow-node"
    assert "380.0 GB/s and 384.0 GB/s, 20% below the 480.0 GB/s" in finding["message"]
    assert "nextTests" not in report


def test_following_the_advice_finds_the_slow_node_of_a_pair(scan, tmp_path):
    tests = [["n0", "n1"], ["n2", "n3"], ["n4", "n5"]]
    for turn in range(2):
        for pair in tests:
            log = nccl(150 if "n3" in pair else 190, pair)
            (tmp_path / f"{turn}-{pair[0]}.log").write_text(log)
        report = scan(tmp_path)
        tests = report.get("nextTests", [])
    assert [(f["code"], f["device"]) for f in report["findings"]] == [("slow-node", "n3")]
