import pytest
from scenery import EARLIER, NOW, edit, hall, running, workload

from closeknit.sandbox.objects import RACK, job, queue


@pytest.fixture
def blocked(saved):
    """A gang with quota, and another queue's job in each of its two racks."""
    return saved(
        hall(),
        queue("lab", 1000),
        running("a", ["r01-n01"], "lab"),
        running("b", ["r02-n01"], "lab"),
        job("big", 2, queue="q", required=RACK, priority_class="high"),
        job("huge", 3, queue="q", required=RACK),
        job("loose"),
    )


def test_the_answer_is_the_plans_entry_with_blockers_and_remedies(ask, blocked):
    answer = ask("why", "big", blocked, "--now", NOW)
    entries = ask("plan", blocked, "--now", NOW)["workloads"]
    assert next(each for each in entries if each["name"] == "big").items() <= answer.items()
    assert (answer["position"], answer["neverFits"]) == (1, False)
    assert {each["name"] for each in answer["blockers"]} == {"default/a", "default/b"}
    assert all("defragmentation is off" in each["protectedBy"] for each in answer["blockers"])
    assert any("defragmentation" in each["message"] for each in answer["remedies"])


def test_never_fits_is_told_from_not_now(ask, run, blocked):
    assert ask("why", "huge", blocked)["neverFits"] is True
    assert "Waiting will not help" in run("why", "huge", blocked)[1]
    assert "Waiting will not help" not in run("why", "big", blocked)[1]


def test_the_text_says_who_is_in_the_way_and_what_would_help(run, blocked):
    status, out, _ = run("why", "default/big", blocked, "--now", NOW)
    assert status == 0
    for words in ("Quota is fine", "In the way", "default/a", "lose 8.0 GPU-hours", "number 1"):
        assert words in out


def test_many_users_of_the_quota_take_one_line(run, saved):
    users = [running(f"u{n}", [f"r01-n0{n}"]) for n in range(1, 5)]
    path = saved(hall(1, 5, quota=16), *users, job("next", queue="q"))
    assert "and 1 more use it. None may be evicted" in run("why", "next", path)[1]


@pytest.mark.parametrize(
    ("nodes", "last", "lines"), [(3, "Node r01-n03", 3), (5, "Each of the nodes r01-n[01-05]", 1)]
)
def test_many_nodes_with_one_fault_take_one_line(run, saved, nodes, last, lines):
    path = saved(hall(1, nodes), job("fat", queue="q", required=RACK, gpus=9))
    out = run("why", "fat", path)[1]
    assert f"{last} is too small for one pod." in out
    assert out.count("is too small for one pod") == lines


def test_time_limits_give_an_expected_start(ask, saved):
    limited, *pods = running("a", ["r01-n01"])
    limited["spec"]["activeDeadlineSeconds"] = 3 * 3600
    path = saved(hall(1), limited, pods, job("big", 2, queue="q"))
    assert ask("why", "big", path, "--now", NOW)["expectedStart"] == "2026-03-01T13:00:00Z"


def test_a_job_that_does_not_wait_has_no_blockers(ask, blocked):
    answer = ask("why", "job/a", blocked)
    assert (answer["state"], answer["blockers"], answer["remedies"]) == ("running", [], [])


@pytest.mark.parametrize(
    ("name", "words"),
    [("bigg", "did you mean default/big?"), ("loose", "not queued"), ("team/big", "team/big")],
)
def test_an_unknown_name_is_exit_2(run, blocked, name, words):
    status, out, err = run("why", name, blocked)
    assert (status, out) == (2, "")
    assert words in err


def test_a_name_in_two_namespaces_must_be_narrowed(run, ask, saved):
    path = saved(hall(), [edit(job("j", queue="q"), metadata__namespace=each) for each in "xy"])
    status, _, err = run("why", "j", path)
    assert status == 2
    assert "x/j and y/j" in err
    assert ask("why", "j", path, "-n", "y")["namespace"] == "y"


def test_every_waiting_job_in_a_plan_has_its_start_and_starts_then(ask, saved):
    def limited(made):
        return edit(made, spec__activeDeadlineSeconds=3 * 3600)

    first, *pods = running("a", ["r01-n01", "r01-n02"])
    line = [limited(job(name, 2, queue="q")) for name in ("b", "c", "d")]
    entries = ask("plan", saved(hall(1), limited(first), pods, line), "--now", NOW)["workloads"]
    hours = [f"2026-03-01T{hour}:00:00Z" for hour in (13, 16, 19)]
    assert [each["expectedStart"] for each in entries] == [None, *hours]
    assert "it should start by 2026-03-01 19:00:00 UTC." in entries[-1]["message"]


@pytest.mark.parametrize("by_kueue", [False, True])
def test_an_evicted_job_is_told_by_whom_and_at_what_cost(ask, run, saved, by_kueue):
    cause = "Displaced by default/a, which comes first in the same ClusterQueue."
    evicted = {"type": "Evicted", "status": "True", "reason": "Preempted", "message": cause}
    status = {"conditions": [evicted | {"lastTransitionTime": EARLIER}]}
    if not by_kueue:
        last = {"at": EARLIER, "cause": "InClusterQueue", "message": cause, "lostGPUSeconds": 9000}
        status["closeknit"] = {"lastEviction": last}
    path = saved(hall(1, 1), running("a", ["r01-n01"]), workload("victim", status=status))
    answer = ask("why", "victim", path, "--now", NOW)
    assert answer["lastEviction"]["lostGPUHours"] == (None if by_kueue else 2.5)
    cost = "" if by_kueue else ", and lost 2.5 GPU-hours of work"
    text = " ".join(run("why", "victim", path, "--now", NOW)[1].split())
    assert f"It was last evicted at 2026-03-01 10:00:00 UTC{cost}. {cause}" in text


def test_a_running_job_is_told_of_ranks_that_wait_for_a_node(ask, run, saved):
    first, *rest = hall(1)
    fault = {"type": "GpuMemWatch", "status": "True", "lastTransitionTime": NOW}
    first["status"]["conditions"].append(fault)
    made, *pods = running("train", ["r01-n01", "r01-n02"], retries=3)
    made = edit(made, metadata__annotations={"closeknit.dev/injected": "{}"})
    made["spec"]["template"]["spec"]["schedulingGates"] = [{"name": "kueue.x-k8s.io/topology"}]
    path = saved(first, rest, made, pods)
    answer = ask("why", "train", path, "--now", NOW)
    assert (answer["state"], answer["waitingRanks"]) == ("running", 1)
    assert "1 of its 2 ranks waits for a node in place of r01-n01." in answer["message"]
    assert (
        "is running, with 1 rank waiting for a node" in run("why", "train", path, "--now", NOW)[1]
    )


def with_run_times(objects, message):
    kept = {"type": "closeknit.dev/RunTimes", "status": "True", "message": message}
    return [
        edit(each, status={"conditions": [kept]}) if each["kind"] == "ClusterQueue" else each
        for each in objects
    ]


def test_the_run_times_in_a_queues_status_give_an_estimate_in_a_snapshot_too(
    ask, run, saved, tmp_path
):
    three_hours = '{"jobs": 40, "sizes": {"3": {"53": 40}}}'
    path = saved(
        with_run_times(hall(1, 1), three_hours), running("a", ["r01-n01"]), job("b", queue="q")
    )
    answer = ask("why", "b", path, "--now", NOW)
    guess = answer["estimatedStart"]
    assert answer["expectedStart"] is None and "it is estimated to start" in answer["message"]
    assert NOW < guess["earliest"] < "2026-03-01T12:45" < guess["likely"] < "2026-03-01T13:10"
    assert guess["likely"] < guess["latest"] < "2026-03-01T15:00"
    assert run("snapshot", path, "--now", NOW, "-o", tmp_path / "saved.json")[0] == 0
    assert ask("plan", tmp_path / "saved.json")["workloads"][1]["estimatedStart"] == guess


@pytest.mark.parametrize("message", ["", "[]", '{"jobs": 9, "sizes": {"3": {"9999": 9}}}'])
def test_unreadable_run_times_are_warned_of_and_stop_nothing(plan, message):
    found = plan(with_run_times(hall(), message), job("a", queue="q"))
    assert found["a"]["state"] == "admitted"
    assert "ClusterQueue q: status.conditions[closeknit.dev/RunTimes]" in found["warnings"]
