"""A warning's problem code comes from what raised it, and not from its words."""

import json

import pytest

from closeknit.fabric.checks import settings
from closeknit.model.cautions import Concern
from closeknit.sandbox.objects import fabric, job, policy, queue, racks

BATCH = {"matchLabels": {"example.com/batch": "true"}}


@pytest.fixture
def codes(run):
    def found(*files):
        problems = json.loads(run("check", *files, "-o", "json")[1])["problems"]
        return sorted((each["severity"], each["code"]) for each in problems)

    return found


def cluster():
    return [*racks([1], nodes=2), *fabric(), *queue("q", 8)]


def test_check_has_advice_for_every_kind_of_warning():
    assert {*settings._ADVICE, Concern.NODE_LEFT_OUT} == set(Concern)


@pytest.mark.parametrize("name", ["train", "skipped"])
def test_the_name_of_a_job_does_not_change_the_code(codes, saved, name):
    unqueued = job(name, 1, queue="q", retries=1)
    unqueued["metadata"]["labels"] = {}
    assert codes(saved(cluster(), unqueued)) == [("warning", "not-queued")]


@pytest.mark.parametrize("old", [False, True])
def test_a_snapshot_keeps_the_codes_of_its_warnings(run, codes, saved, tmp_path, old):
    meta = {"name": "web", "labels": {"kueue.x-k8s.io/queue-name": "q"}}
    unqueued = {"apiVersion": "apps/v1", "kind": "DaemonSet", "metadata": meta}
    files, snapshot = saved(cluster(), unqueued), tmp_path / "snapshot.json"
    assert run("snapshot", files, "-o", snapshot)[0] == 0
    stored = json.loads(snapshot.read_text())
    if old:
        del stored["concerns"]
    else:
        stored["warnings"] = [f"Other words {n}" for n, _ in enumerate(stored["warnings"])]
    snapshot.write_text(json.dumps(stored))
    assert codes(snapshot) == codes(files) == [("error", "runs-unqueued"), ("warning", "input")]


@pytest.mark.parametrize(
    ("spec", "code"),
    [
        ({}, None),
        ({"reservation": {}}, "policy-side-effect"),
        ({"reservation": {"after": "1h"}}, "policy-side-effect"),
        ({"reservation": {"after": "1h", "maxOpenEndedGPUs": 256}}, None),
        ({"reservation": {"enabled": False}}, None),
        ({"health": {"unreadyAfter": "5m"}}, "policy-side-effect"),
        ({"health": {"unreadyAfter": "30m"}}, None),
        ({"health": {"hotSwap": True}}, None),
        ({"managedJobsNamespaceSelector": BATCH}, "not-honoured"),
        ({"managedJobsNamespaceSelector": BATCH, "manageJobsWithoutQueueName": True}, None),
    ],
)
def test_a_policy_field_with_a_surprising_effect_is_warned_of(codes, saved, spec, code):
    assert codes(saved(cluster(), policy(**spec))) == [("warning", code)] * bool(code)
