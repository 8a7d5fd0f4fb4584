"""Explaining a gang tries changes on the live state, and must leave no trace of them."""

import random
from collections import Counter

import pytest
from msgspec.structs import replace
from test_histories import History
from world import World, pods

from closeknit.engine.admission.evaluator import AdmissionEvaluator
from closeknit.model import Spares, Taint

OUT = (Taint("node.kubernetes.io/out-of-service", "", "NoExecute"),)


def observed(state):
    used = {name: +Counter(each.used) for name, each in state.config.accounts.queues.items()}
    gone = [each.gone for each in state.admitted.values()]
    settings = state.config.policy, state.config.accounts, list(state.node_health.faulty)
    return settings, list(state.ledger.nodes), state.ledger.free.tolist(), used, gone


def test_a_remedy_that_raises_leaves_the_state_as_it_was(monkeypatch):
    world = World([[8] * 4], spares=Spares("rack", 1))
    world.queue("q", 32)
    world.run("small", ["r0-n0"])
    world.put(replace(world.engine.node("r0-n1"), taints=OUT, cordoned=True))
    world.submit("big", pods(4))
    state, interrupted = world.engine._state, []
    before = observed(state)
    real = AdmissionEvaluator.plan

    def fails_once_in_each_scenario(*args):
        if (now := observed(state)) != before and now[0][::2] not in interrupted:
            interrupted.append(now[0][::2])
            raise MemoryError
        return real(*args)

    monkeypatch.setattr(AdmissionEvaluator, "plan", fails_once_in_each_scenario)
    for _ in ("quota", "nodes", "spares"):
        with pytest.raises(MemoryError):
            world.explain("big")
        assert observed(state) == before
    world.engine.check()


@pytest.mark.parametrize("seed", range(8))
def test_explaining_changes_no_later_decision(seed):
    quiet, asked = worlds = History(random.Random(seed)), History(random.Random(seed))
    for world in worlds:
        world.put(replace(world.engine.policy, spares=Spares("block", seed % 2)))
        world.put(replace(world.engine.nodes()[0], taints=OUT))
    remedies = 0
    for step in range(40):
        quiet.change()
        asked.change()
        assert asked.step(100) == quiet.step(100)
        for gang in asked.engine.waiting()[step % 3 :][:1]:
            remedies += len(asked.explain(gang.key).remedies)
    assert remedies
