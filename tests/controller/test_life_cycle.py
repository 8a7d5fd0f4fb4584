"""A gang's phases, and the checks that move it between them, with no control plane."""

import ast
from pathlib import Path

import pytest
from msgspec.structs import replace
from offline import Offline

import closeknit.controller
from closeknit.apis import kinds
from closeknit.apis.meta import Flag
from closeknit.controller.lifecycle.transitions import ALLOWED
from closeknit.controller.state.record import Phase
from closeknit.jobs import suspend
from closeknit.model import Evict, QuotaShort
from closeknit.sandbox import objects

N1, N2, N3 = "r01-n01", "r01-n02", "r01-n03"
HOLDING = [Phase.QUOTA_RESERVED, Phase.ADMITTED, Phase.RESUMED, Phase.RELEASED]


def found_running(cluster, name, pods, nodes, queue="q"):
    """A Job that began before closeknit did."""
    for index, node in enumerate(nodes):
        cluster.put_pod(name, index, node)
    cluster.put_job(cluster.stored(objects.job(name, pods, queue=queue)))
    return cluster.record(name)


def in_phase(cluster, phase):
    if phase is Phase.QUOTA_RESERVED:
        record = found_running(cluster, "a", 2, [N1])
    elif phase is Phase.RELEASED:
        record = cluster.run("a", 2)
    else:
        record = cluster.submit("a", 2)
        if phase is not Phase.PENDING:
            cluster.decide()
        if phase is Phase.RESUMED:
            cluster.resume(record)
    assert record.phase is phase
    return record


def edit(cluster, record, part, **changes):
    job = record.job
    cluster.put_job(replace(job, **{part: replace(getattr(job, part), **changes)}))


def eviction(record):
    return record.phase is Phase.PENDING and record.condition("Evicted").reason


def test_a_gang_is_released_only_when_every_pod_exists():
    cluster = Offline()
    record = in_phase(cluster, Phase.RESUMED)
    cluster.put_pod("a", 0)
    assert (cluster.review(record).pins, record.phase) == ([], Phase.RESUMED)
    cluster.put_pod("a", 1)
    assert [node for _, node in cluster.review(record).pins] == [N1, N2]
    assert record.phase is Phase.RELEASED
    assert not record.is_condition_true("PodsReady")
    for index, node in enumerate((N1, N2)):
        cluster.put_pod("a", index, node)
    cluster.review(record)
    assert record.is_condition_true("PodsReady")


@pytest.mark.parametrize("phase", [Phase.PENDING, *HOLDING])
@pytest.mark.parametrize("end", [Phase.FINISHED, Phase.DELETED])
def test_a_job_can_end_in_any_phase_and_leaves_the_engine(phase, end):
    cluster = Offline()
    record = in_phase(cluster, phase)
    if end is Phase.FINISHED:
        edit(cluster, record, "status", conditions=(Flag("Complete", "True"),))
    else:
        cluster.index.delete_job("Job", "default", "a")
    assert (record.phase, record.admission, cluster.engine.gangs()) == (end, None, [])
    with pytest.raises(RuntimeError, match=f"cannot go from {end.name} to PENDING"):
        cluster.transitions.evict(record, "Test", "", cluster.now)


@pytest.mark.parametrize("phase", HOLDING)
def test_an_eviction_leads_back_to_pending_from_any_phase(phase):
    cluster = Offline()
    record = in_phase(cluster, phase)
    record.update_spec(active=False)
    cluster.review(record)
    assert eviction(record) == "Deactivated"
    assert record.status.admission is cluster.engine.admission(record.key) is None
    assert record.status.closeknit.released_at is None


@pytest.mark.parametrize("phase", [Phase.QUOTA_RESERVED, Phase.RESUMED, Phase.RELEASED])
def test_a_job_that_its_user_suspends_gives_up_its_place(phase):
    cluster = Offline()
    record = in_phase(cluster, phase)
    edit(cluster, record, "spec", suspend=True)
    assert eviction(record) == "JobSuspended"


@pytest.mark.parametrize("phase", [Phase.PENDING, Phase.QUOTA_RESERVED, Phase.ADMITTED])
def test_no_gang_is_released_before_its_job_is_resumed(phase):
    cluster = Offline()
    record = in_phase(cluster, phase)
    with pytest.raises(RuntimeError, match="to RELEASED"):
        cluster.transitions.release(record, 2, cluster.now)
    assert (record.phase, record.status.closeknit.released_at) == (phase, None)


@pytest.mark.parametrize(
    ("phase", "words"),
    [(Phase.ADMITTED, "could not be resumed"), (Phase.RESUMED, "Only 0 of its 2 pods")],
)
def test_a_gang_that_is_not_released_in_time_is_rolled_back(phase, words):
    cluster = Offline()
    record = in_phase(cluster, phase)
    cluster.review(record)
    cluster.review(record, 119)
    assert record.phase is phase
    cluster.review(record, 2)
    assert eviction(record) == "PodsReadyTimeout"
    assert words in record.condition("Evicted").message
    assert cluster.engine.gang(record.key).not_before >= cluster.now + 60


def test_a_job_with_half_its_pods_bound_holds_its_whole_quota_and_is_placed_as_they_bind():
    cluster = Offline(nodes=3)
    record = in_phase(cluster, Phase.QUOTA_RESERVED)
    waiting = cluster.submit("b")
    assert cluster.decide() == []
    assert isinstance(cluster.engine.refusal(waiting.key, cluster.now), QuotaShort)
    cluster.review(record)
    cluster.review(record, 86_400)
    assert (record.phase, record.admission.nodes) == (Phase.QUOTA_RESERVED, [N1])

    cluster.put_pod("a", 1, N3)
    cluster.review(record)
    assert (record.phase, record.admission.nodes) == (Phase.RELEASED, [N1, N3])


def test_an_adopted_job_runs_on_when_a_pod_succeeds_right_after_its_last_was_bound():
    cluster = Offline()
    record = in_phase(cluster, Phase.QUOTA_RESERVED)
    cluster.put_pod("a", 1, N2)
    cluster.review(record)
    edit(cluster, record, "status", succeeded=1, completed_indexes="0")
    assert record.condition("Evicted") is None


def test_a_job_that_is_adopted_whole_runs_on_when_a_pod_succeeds_before_its_first_review():
    cluster = Offline()
    record = found_running(cluster, "a", 2, [N1, N2])
    assert record.phase is Phase.RESUMED
    edit(cluster, record, "status", succeeded=1, completed_indexes="0")
    assert record.condition("Evicted") is None


def test_a_priority_edit_stands_until_the_class_changes():
    def with_class(value):
        cluster.sync.put(cluster.stored(objects.kueue("WorkloadPriorityClass", "c", value=value)))
        cluster.review(record)
        return cluster.engine.gang(record.key).priority

    cluster = Offline()
    record = cluster.submit("a", priority_class="c")
    assert with_class(10) == 10
    record.workload = made = record.desired_workload
    newer = replace(made.metadata, resource_version="99")
    cluster.index.put_workload(replace(made, metadata=newer, spec=replace(made.spec, priority=50)))
    edit(cluster, record, "spec", parallelism=2, completions=2)
    assert with_class(10) == 50
    assert with_class(20) == 20


def test_an_adopted_job_on_a_faulty_node_is_evicted_whole_as_it_has_no_gate():
    cluster = Offline(nodes=3)
    record = found_running(cluster, "a", 2, [N1, N2])
    cluster.sync.delete(kinds.NODE, "", N2)
    assert [type(each) for each in cluster.decide()] == [Evict]
    assert eviction(record) == "NodeFailures"


def test_a_running_job_whose_queue_does_not_exist_is_left_alone():
    assert found_running(Offline(), "a", 1, [N1], queue="missing") is None


def test_a_job_that_was_evicted_waits_for_its_pods_to_go():
    cluster = Offline()
    record = cluster.run("a", 2)
    cluster.transitions.evict(record, "Test", "", cluster.now)
    cluster.transitions.write_order.release_written(record.key)
    cluster.put_job(suspend.as_submitted(suspend.queued(record.job)))
    assert cluster.decide() == []
    for index in range(2):
        cluster.index.delete_pod(f"default/a-{index}")
    cluster.review(record)
    cluster.decide()
    assert record.phase is Phase.ADMITTED


def test_every_phase_is_in_the_table_and_only_one_module_assigns_it():
    assert set(ALLOWED) == set(Phase)
    writers = {
        path.name
        for path in Path(closeknit.controller.__file__).parent.rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store)
        if node.attr in ("phase", "admission")
    }
    assert writers == {"transitions.py"}
