"""Each of the fault test's checks fails on a history that breaks its rule, and on no other."""

import pytest
from chaos import fields as f
from chaos.at_rest import differences, published, unsettled
from chaos.story import Story, conditions

NO_CAUSE, NO_DECISION = "evicted without cause", "stopped without a decision"
NO_REASON = "waits without a reason"


def checks_in(problems):
    return [each.partition(":")[0] for each in problems]


def node_promised_twice(story):
    story.queue(quota=12)
    story.job("other")
    story.admit("other", "n1")


def released_onto_a_victim(story):
    story.preempt("high")
    story.admit("other", "n1")
    story.pod("other", 0, "n1")


def admitted_beyond_quota(story):
    story.job("other")
    story.admit("other", "n3")


def released_early(story):
    story.queue(quota=16)
    story.job("other", 2)
    story.admit("other", "n3", "n4")
    story.job("other", 2, suspend=False)
    story.pod("other", 0, "n3")


@pytest.mark.parametrize(
    ("check", "wrong"),
    [
        ("node overbooked", node_promised_twice),
        ("node overbooked", released_onto_a_victim),
        ("quota exceeded", admitted_beyond_quota),
        ("quota exceeded", lambda story: story.job("other", suspend=False)),
        ("quota exceeded", lambda story: story.pod("train", 2, "n3")),
        ("partly released", released_early),
        (NO_CAUSE, lambda story: story.evict("JobSuspended")),
        (NO_CAUSE, lambda story: story.evict("QueueChanged")),
        (NO_CAUSE, lambda story: story.evict("PodsReadyTimeout")),
        (NO_CAUSE, lambda story: story.admit("train", "n1", "n3")),
        (NO_DECISION, lambda story: story.job("train", 2, suspend=True)),
        (NO_DECISION, lambda story: story.stop("train-0")),
        ("job lost", lambda story: story.job("x", status={"conditions": conditions(Failed="")})),
    ],
)
def test_a_wrong_write_is_caught_as_it_is_made(check, wrong):
    story = Story()
    wrong(story)
    assert checks_in(story.checker.violations) == [check]


def preempted(story, rightly):
    story.preempt("high" if rightly else "low")


def preempted_for_a_priority_that_was_taken_back(story, rightly):
    story.job("other", priority_class="high")
    story.job("other")
    story.wait(read=not rightly)
    story.evict("InClusterQueue")


def defragmented(story, rightly):
    story.policy(defragmentation={"enabled": True})
    story.job("train", 2, suspend=False, notes={} if rightly else {f.DO_NOT_EVICT: "true"})
    story.wait()
    story.preempt("high", "Defragmentation")


def evicted_for_a_fault_that_is_over(story, rightly):
    story.delete("Node", "n1")
    story.node("n1")
    story.wait(read=not rightly)
    story.evict("NodeFailures")


def evicted_for_a_fault_of_an_earlier_round(story, rightly):
    story.delete("Node", "n1")
    story.node("n1")
    if not rightly:
        story.checker.rest()
    story.evict("NodeFailures")


def evicted_before_the_node_has_timed_out(story, rightly):
    story.node("n1", ready=False)
    if rightly:
        story.wait()
    story.evict("NodeFailures")


def evicted_in_an_outage(story, rightly):
    for name in ("n3", "n4", "n1")[rightly:]:
        story.node(name, ready=False)
    story.wait()
    story.evict("NodeFailures")


def moved_off_a_cordoned_node(story, rightly):
    story.node("n1", unschedulable=True)
    if rightly:
        story.stop("train-0", "EvictionByEvictionAPI")
    story.swap("n3", "n2")


def moved_beside_a_failed_node(story, rightly):
    story.delete("Node", "n1")
    story.swap("n3", "n2" if rightly else "n4")


def evicted_for_a_new_size(story, rightly):
    story.job("train", 3 if rightly else 1, suspend=False)
    story.evict("Resized")


def reclaimed(story, rightly):
    """Its queue's jobs ask for more than its quota either way."""
    story.queue("lender")
    story.job("other", queue="lender")
    story.job("more")
    if rightly:
        story.log("Admitted", "more", gpus=4)
    story.evict("InCohortReclamation")


@pytest.mark.parametrize(
    "events",
    [
        preempted,
        preempted_for_a_priority_that_was_taken_back,
        defragmented,
        evicted_for_a_fault_that_is_over,
        evicted_for_a_fault_of_an_earlier_round,
        evicted_before_the_node_has_timed_out,
        evicted_in_an_outage,
        moved_off_a_cordoned_node,
        moved_beside_a_failed_node,
        evicted_for_a_new_size,
        reclaimed,
    ],
)
@pytest.mark.parametrize("rightly", [True, False])
def test_a_decision_passes_only_with_a_cause_that_the_leader_could_still_see(events, rightly):
    story = Story()
    events(story, rightly)
    assert checks_in(story.checker.violations) == ([] if rightly else [NO_CAUSE])


@pytest.mark.parametrize("kind", ["PyTorchJob", "StatefulSet"])
@pytest.mark.parametrize("recorded", [True, False])
def test_a_pod_is_stopped_only_once_the_decision_is_written(kind, recorded):
    story = Story(kind)
    story.delete("Node", "n1")
    if recorded:
        story.evict("NodeFailures")
    story.stop("train-1", "NodeFailures")
    assert checks_in(story.checker.violations) == ([] if recorded else [NO_DECISION])


def test_a_swap_excuses_only_the_pods_that_it_moves():
    story = Story()
    story.delete("Node", "n1")
    story.swap("n3", "n2")
    story.stop("train-0", "NodeFailure")
    assert not story.checker.violations
    story.stop("train-1", "NodeFailure")
    assert checks_in(story.checker.violations) == [NO_DECISION]


def test_scaling_down_excuses_only_as_many_pods():
    story = Story("StatefulSet")
    story.job("train", 1, kind="StatefulSet")
    story.stop("train-1")
    assert not story.checker.violations
    story.stop("train-0")
    assert checks_in(story.checker.violations) == [NO_DECISION]


def test_a_stateful_set_is_not_evicted_for_growing():
    story = Story("StatefulSet")
    story.job("train", 3, kind="StatefulSet")
    story.evict("Resized")
    assert checks_in(story.checker.violations) == [NO_CAUSE]


def waits(reason, pods=1, quota=8, **notes):
    def events(story):
        story.queue(quota=quota)
        story.policy(reservation={"enabled": False})
        story.job("other", pods)
        story.workload("other", reason, **notes)

    return events


def held_for_a_job_that_runs(story):
    story.admit("train", "n1", "n2", hold={"nodes": ["n3"]})


@pytest.mark.parametrize(
    ("check", "events"),
    [
        ("partly released", lambda story: story.pod("train", 1)),
        ("partly released", lambda story: story.job("train", 3, suspend=False)),
        ("job lost", lambda story: story.job("other")),
        ("job lost", lambda story: story.pod("gone", 0)),
        ("state drifted", lambda story: story.queue(used=12)),
        (None, waits("WaitingForQuota")),
        (None, waits("TopologyPlacementFailed", pods=3, quota=20)),
        (NO_REASON, waits("WaitingForQuota", quota=12)),
        (NO_REASON, waits("TopologyPlacementFailed", quota=12)),
        (NO_REASON, waits("PendingEvaluation")),
        (NO_REASON, waits("Suspended")),
        (NO_REASON, waits("WaitingForQuota", hold={"nodes": ["n3"]})),
        (NO_REASON, waits("WaitingForQuota", intent={})),
        (NO_REASON, held_for_a_job_that_runs),
        (NO_REASON, lambda story: story.pod("train", 2)),
    ],
)
def test_a_wrong_state_does_not_count_as_settled(check, events):
    story = Story()
    assert not list(unsettled(story.checker.history))
    events(story)
    assert checks_in(unsettled(story.checker.history)) == ([check] if check else [])


def test_a_rebuild_that_acts_differently_is_caught():
    story = Story()
    live = published(story.checker.history)
    assert not differences(live, published(story.checker.history))
    story.preempt("high")
    assert not story.checker.violations
    found = differences(live, published(story.checker.history))
    assert found[0].startswith("state drifted: Workload job-train")


def test_only_a_hold_that_has_moved_excuses_a_lost_one():
    live = {"the hold of a": ["n1"], "the hold of b": ["n2"]}
    assert differences(live, {"the hold of a": ["n1"]})
    assert not differences(live, {"the hold of a": ["n2"]})
