"""Node faults: what they cost a job under requeue, hot swap and spares."""

import json

import pytest
from msgspec.structs import replace
from replaying import hall, row, times

from closeknit import InputError
from closeknit.model import Spares
from closeknit.sandbox.objects import RACK
from closeknit.simulator.events import event_lines
from closeknit.simulator.experiment import Variant
from closeknit.simulator.faults import read_faults
from closeknit.simulator.jobs import Change

DAY = 86400
TRAIN = row("train", 0, 7200, 2, required=RACK, priority=9)


def struck(desk, cluster, rows, down, up, spares=None, **options):
    """A replay in which the first node of `train` is down for a while."""
    experiment = desk.experiment(cluster, rows, **options)
    cluster = experiment.variants[-1].cluster
    cluster = cluster.plus(replace(cluster.policy, spares=spares))
    node = experiment.run(Variant("", "", cluster)).replay.intervals[0].nodes[0]
    faults = [Change(down, node, 1), Change(up, node, -1)]
    run = experiment.run(Variant("", "", cluster, faults=faults))
    return run.figures, [*map(json.loads, event_lines(run.replay.log))]


def test_a_swap_moves_one_rank_and_goes_on_from_the_checkpoint(desk):
    figures, events = struck(desk, hall(nodes=3), [TRAIN], 2400, DAY)
    before, after = (e["nodes"] for e in events if e["event"] in ("start", "swap"))
    assert before[0] != after[0] and before[1] == after[1]
    assert times(events, "finish") == [("train", 2400 + 300 + 5400)]
    assert (figures.interruptions, figures.swaps, figures.evictions) == (1, 1, 0)
    assert figures.effective_time_by_size == {"8-15": pytest.approx(7200 / 8100, abs=1e-6)}


def test_without_hot_swap_the_whole_job_is_requeued(desk):
    figures, events = struck(desk, hall(nodes=3), [TRAIN], 2400, DAY, compare=["requeue"])
    assert (figures.swaps, figures.evictions_by_reason) == (0, {"NodeFailures": 1})
    assert times(events, "start") == [("train", 0), ("train", 2400)]


def test_a_job_makes_no_progress_until_its_node_is_back(desk):
    figures, events = struck(desk, hall(), [TRAIN], 2400, 3000)
    assert [times(events, kind) for kind in ("stall", "resume", "finish")] == [
        [("train", 2400)],
        [("train", 3000)],
        [("train", 3000 + 300 + 5400)],
    ]
    assert figures.lost_gpu_hours == pytest.approx(8 * (600 + 600 + 300) / 3600, abs=1e-4)


def test_a_stall_ends_in_a_requeue_at_the_policys_deadline(desk):
    _, events = struck(desk, hall(), [TRAIN], 2400, DAY)
    assert times(events, "evict") == [("train", 2400 + 900)]
    assert times(events, "start")[-1] == ("train", DAY)


def test_a_lent_spare_is_taken_back_and_an_unlent_one_lies_idle(desk):
    rows = [TRAIN, row("inference", 1, 7200, priority=-5)]
    figures, events = struck(desk, hall(nodes=3), rows, 2400, DAY, Spares(RACK, 1, lend_below=0))
    assert times(events, "swap") == [("train", 2400)]
    assert figures.evictions_by_reason == {"SpareReclaimed": 1}
    figures, _ = struck(desk, hall(nodes=3), rows, DAY, 2 * DAY, Spares(RACK, 1))
    assert (figures.idle_spare, figures.idle_fragmented) == (pytest.approx(1 / 3, abs=1e-3), 0)


def test_a_rate_gives_about_that_many_faults_and_follows_its_seed():
    def drawn(options):
        return read_faults(options, [f"n{index}" for index in range(100)], 0, 110 * DAY)

    changes = drawn("mtbf=10d,repair=1d")
    assert changes == drawn("mtbf=10d,repair=1d") != drawn("mtbf=10d,repair=1d,seed=2")
    assert sum(each.step for each in changes) == 0
    assert len(changes) / 2 == pytest.approx(1000, rel=0.1)


def test_a_fault_trace_loops_and_counts_servers_that_never_failed(desk):
    events = [
        {"node_id": "a", "event_time": day, "event_type": f"fault_{kind}"}
        for day, kind in ((9, "start"), (10, "end"))
    ]
    changes = read_faults(f"{desk.save('faults', events)},servers=2", ["x", "y"], 0, 100 * DAY)
    starts = [each.time for each in changes if each.step > 0]
    assert len({each.node for each in changes}) == 1 and len(starts) in (10, 11)
    assert starts[2] - starts[1] == pytest.approx(10 * DAY)


def test_the_infinitehbd_trace_keeps_its_published_rate(shared):
    path = str(shared / "data/traces/infinitehbd-fault-trace.json")
    changes = read_faults(path, [f"n{index}" for index in range(400)], 0, 348.98 * DAY)
    assert sum(each.step > 0 and each.time > 0 for each in changes) == 584


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"faults": "mtbf=often"}, "mtbf: 'often' is not a duration"),
        ({"faults": "mtbf=0"}, "over 1,000,000 faults"),
        ({"faults": "repair=1h"}, "missing required field `mtbf`"),
        ({"faults": "absent.json"}, "absent.json: No such file"),
        ({"faults": "mtbf=9d", "compare": ["kueue"]}, "do not model faults"),
    ],
)
def test_unusable_faults_are_refused(desk, options, said):
    with pytest.raises(InputError, match=said):
        desk.experiment(hall(), [TRAIN], **options)
