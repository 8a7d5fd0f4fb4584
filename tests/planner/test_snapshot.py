import gzip
import json
from pathlib import Path

from scenery import NOW, PREEMPTS, admitted, edit, hall, running

from closeknit.sandbox.objects import RACK, job

VERSION_1 = Path(__file__).with_name("snapshot-v1.json")


def story():
    secret = {"env": [{"name": "KEY", "value": "hunter2"}], "command": ["hunter2"]}
    secret |= {"args": ["hunter2"], "image": "hunter2"}
    notes = dict.fromkeys(
        ("kubectl.kubernetes.io/last-applied-configuration", "closeknit.dev/typo"), "hunter2"
    )
    objects = [
        *running("small", ["r01-n01"], pod_annotations=notes),
        admitted("kept", ["r02-n01"], spec__priority=500),
        job("big", 2, queue="q", required=RACK, priority_class="high"),
        job("late", 2, queue="q", required=RACK),
    ]
    objects[0]["spec"]["template"]["spec"]["containers"][0] |= secret
    objects[1]["spec"]["containers"][0] |= secret
    vault = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "s"}, "data": "hunter2"}
    return [edit(o, metadata__annotations=notes) for o in (*hall(**PREEMPTS), *objects, vault)]


def test_a_snapshot_holds_no_secrets_and_gives_the_same_answers(run, ask, saved, tmp_path):
    source, copy = saved(story()), tmp_path / "cluster.json.gz"
    assert run("snapshot", source, "--now", NOW, "-o", copy)[0] == 0
    assert b"hunter2" not in gzip.decompress(copy.read_bytes())
    assert ask("plan", copy) == ask("plan", source, "--now", NOW)
    assert ask("why", "late", copy) == ask("why", "late", source, "--now", NOW)


def test_format_1_stays_readable(ask):
    entries = {each["name"]: each for each in ask("plan", VERSION_1)["workloads"]}
    assert entries["big"]["evicts"] == ["default/small"]
    assert entries["big"]["victims"][0]["lostGPUHours"] == 8
    assert entries["kept"]["state"] == "running"


def test_a_newer_format_is_refused(run, tmp_path):
    newer = tmp_path / "newer.json"
    newer.write_text(json.dumps(json.loads(VERSION_1.read_text()) | {"formatVersion": 2}))
    status, _, err = run("plan", newer)
    assert status == 2
    assert "format 2" in err
    assert "upgrade closeknit" in err
