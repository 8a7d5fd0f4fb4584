"""The recorder on a cluster that a real Kueue schedules.

CLOSEKNIT_KUEUE_BINARY=PATH CLOSEKNIT_KUEUE_CHECKOUT=PATH pytest tests/history/test_under_kueue.py
"""

import os
import runpy
from pathlib import Path

import pytest
from past import recorded
from test_recorder import build, has_ended, start_recorder, submit, times, until_recorded

from closeknit.sandbox import Sandbox, objects

BINARY, CHECKOUT = (os.environ.get(f"CLOSEKNIT_KUEUE_{each}") for each in ("BINARY", "CHECKOUT"))


@pytest.mark.skipif(not (BINARY and CHECKOUT), reason="no real Kueue was named")
def test_kueues_jobs_are_recorded_and_replayed(binaries, tmp_path, ask, run):
    peer = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks/peers/kueue_process.py"))[
        "Peer"
    ]
    address = str(tmp_path / "history.db")
    with Sandbox() as sandbox, peer(sandbox, BINARY, CHECKOUT):
        build(sandbox)
        start_recorder(sandbox, address)
        forged = objects.job("train", 2, queue="team", required=objects.RACK)
        forged["metadata"]["annotations"] = {"closeknit.dev/submitted-by": "bob"}
        sandbox.create(forged)
        sandbox.wait_running("train", 2)
        until_recorded(sandbox, address, "train")
        submit(sandbox, "urgent", priority_class="high")
        sandbox.wait_running("urgent", 2)
        sandbox.kubelet.finish_job("urgent")
        sandbox.wait_running("train", 2)
        sandbox.delete("Job", "train")
        train = until_recorded(sandbox, address, "train", has_ended)
        (only,) = recorded(address)["urgent"].runs
        assert [only.started_at, only.ended_at] == times(sandbox, "urgent")
        assert [(each.ending, each.gpus) for each in train.runs] == [
            ("InClusterQueue", 8),
            ("Deleted", 8),
        ]
        assert (train.submitter, len(only.shares[0].nodes), only.queue) == ("", 2, "team")
        (warning,) = ask("usage", "--database", address)["warnings"]
        assert "for 1 eviction the whole run counts as lost" in warning
        cluster = ("--kubeconfig", sandbox.kubeconfig)
        assert (
            "It was evicted (InClusterQueue)"
            in run("why", "train", "--database", address, *cluster)[1]
        )
        events = tmp_path / "events.jsonl"
        ask("simulate", "--trace", address, "--events", events, *cluster)
        assert events.read_text().count('"finish"') == 2
