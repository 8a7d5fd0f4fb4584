"""The policy's settings for fairness with a memory, and the history in a ClusterQueue's status."""

import json

import msgspec
import pytest

from closeknit.apis import kinds
from closeknit.apis.codec import ObjectError
from closeknit.apis.salvage import decode_leniently
from closeknit.convert.objects.usage_history import CONDITION, write_history
from closeknit.convert.state.engine_sync import EngineSync
from closeknit.engine import Engine
from closeknit.model import FrozenMap
from closeknit.model.decay import DecayedUsage
from closeknit.model.fairness import QueueHistory
from closeknit.sandbox import objects

TURNS = objects.policy(users={"takeTurns": True})


def synced(*manifests):
    sync = EngineSync(Engine())
    for each in manifests:
        kind = kinds.find_kind(each["apiVersion"], each["kind"])
        sync.put(decode_leniently(kind, msgspec.json.encode(each)))
    sync.engine.decide(100)
    return sync


def queue(message):
    status = {"conditions": [{"type": CONDITION, "status": "True", "message": message}]}
    return objects.kueue("ClusterQueue", "q", spec={"namespaceSelector": {}}) | {"status": status}


def average(**amounts):
    return DecayedUsage(100, FrozenMap(amounts))


def test_a_history_is_read_back_as_it_was_written_whatever_the_users_are_called():
    history = QueueHistory("q", average(**{'ann "ä", b=1': 2.5, "": 1e-6}), average(gpu=3))
    assert synced(queue(write_history(history)), TURNS).engine.queue_status("q").history == history
    assert write_history(QueueHistory("q")) is None


def test_where_not_every_user_fits_those_who_used_least_are_left_out():
    users = average(**{f"user-{n}@example.com": n for n in range(1, 5001)})
    message = write_history(QueueHistory("q", users))
    kept = json.loads(message)["users"]["averageGPUs"].values()
    assert 30_000 < len(message.encode()) <= 32_768
    assert sorted(kept) == list(range(5001 - len(kept), 5001))


@pytest.mark.parametrize("message", ["", "[]", '{"users":{"at":1,"averageGPUs":{"ann":-1}}}'])
def test_a_history_that_cannot_be_read_is_a_warning_and_the_queue_stays_active(message):
    sync = synced(queue(message), TURNS)
    (warning,) = sync.warnings()
    assert f"ClusterQueue q: status.conditions[{CONDITION}].message: it cannot be read" in warning
    assert sync.engine.queue_status("q").reason == "Ready"


@pytest.mark.parametrize(
    ("spec", "problem"),
    [
        ({"fairSharing": {"usageHalfLifeTime": "1h"}}, "without spec.fairSharing.enabled"),
        ({"users": {"usageHalfLifeTime": "1h"}}, "without spec.users.takeTurns"),
        ({"users": {"takeTurns": True, "usageHalfLifeTime": "0s"}}, "the least is 1s"),
        ({"users": {"limits": [{"maxGPUs": 1}, {"maxGPUs": 2}]}}, r"limits\[1\].*as entry 0"),
        ({"users": {"limits": [{"maxGPUs": -1}]}}, "maxGPUs"),
        ({"users": {"limits": [{"user": "ann"}]}}, "maxGPUs"),
    ],
)
def test_a_setting_that_cannot_work_is_refused(spec, problem):
    with pytest.raises(ObjectError, match=problem):
        synced(objects.policy(**spec))


def test_a_limit_for_a_queue_that_does_not_exist_is_a_warning():
    sync = synced(objects.policy(users={"limits": [{"maxGPUs": 1, "clusterQueue": "typo"}]}))
    assert any("limits[0] names ClusterQueue typo" in each for each in sync.engine.warnings())
