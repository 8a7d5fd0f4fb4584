"""Finding the slow node or link."""

import random
import runpy
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from closeknit.health.comparison import History, Result, assess
from closeknit.health.rounds import next_pairs

trial = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks/verification.py"))["trial"]


def results(text):
    """`ab:80` is nodes a and b at 80 GB/s."""
    words = (word.split(":") for word in text.split())
    return [Result(tuple(nodes), len(nodes), float(gbps)) for nodes, gbps in words]


@pytest.mark.slow
@pytest.mark.parametrize(("fault", "trials"), [("node", 500), ("network", 500), ("link", 300)])
def test_a_fifth_less_is_found_among_18_noisy_nodes(fault, trials):
    rng = random.Random(0)
    outcomes = [trial(rng, fault) for _ in range(trials)]
    assert sum(bool(each.found_in) for each in outcomes) >= 0.99 * trials
    assert sum(each.false_alarm for each in outcomes) < 0.01 * trials


@pytest.mark.parametrize(
    ("history", "slow"),
    [
        ("a:100 b:100 c:80", []),
        ("a:100 b:100 c:80 c:100 c:80", []),
        ("a:100 b:100 c:80 c:80", ["c"]),
        ("a:100 b:100 c:80 c:80 c:80 c:80 c:80", ["c"]),
        ("a:100 b:100 c:80 c:80 c:100", ["c"]),
        ("a:100 b:100 c:80 c:80 c:100 c:100", []),
        ("a:100 c:80 c:80", []),
        ("a:0 b:0 c:0 c:0", []),
        ("ab:80 cd:100 ef:100 ab:80", []),
        ("ab:80 cd:100 ef:100 ac:80 bd:100", ["a"]),
        ("ab:80 cd:100 ef:100 ac:100 bd:100 ab:80", ["ab"]),
        ("ab:80 cd:100 ef:100 ac:100 bd:100 ab:80 ae:100 af:100", ["ab"]),
        ("ab:80 cd:100 ef:100 gh:100 ij:100 ac:80 bd:80 ce:100 df:100 ag:80 bh:80", ["a", "b"]),
    ],
)
def test_who_is_blamed(history, slow):
    assert ["".join(group) for group in assess(results(history)).slow] == slow


@settings(deadline=None)
@given(st.integers(5, 24), st.sets(st.integers(0, 23), max_size=6), st.integers(1, 3))
def test_rounds_end_stay_in_their_rack_and_blame_no_sound_node(count, unlucky, racks):
    idle = {f"n{number:02}": number % racks for number in range(count)}
    slow = {f"n{number:02}" for number in unlucky}
    history, due = [], set(idle)
    for _ in range(100):
        found = assess(history)
        assert all(slow.issuperset(group) for group in found.slow)
        pairs = next_pairs(found, History(history), idle, due)
        if not pairs:
            return
        assert len({node for pair in pairs for node in pair}) == 2 * len(pairs)
        assert all(idle[one] == idle[other] for one, other in pairs)
        history += [Result(pair, 2, 100 if slow.isdisjoint(pair) else 80) for pair in pairs]
        due -= {node for pair in pairs for node in pair}
    pytest.fail("the rounds never end")
