"""What an admission adds to each kind that can be suspended, and taking it out again."""

import pytest
from hall import example

from closeknit.apis import kinds
from closeknit.apis.codec import decode, to_tree
from closeknit.convert.workloads.catalog import Catalog
from closeknit.jobs import adapter_for, suspend


@pytest.fixture(params=["jobset", "pytorchjob", "mpijob", "trainjob", "rayjob", "raycluster"])
def job(request):
    catalog = Catalog()
    for tree in example(request.param):
        read = decode(kinds.find_kind(tree["apiVersion"], tree["kind"]), tree)
        catalog.put(read)
    return adapter_for(read).resolved(read, (), catalog.training_runtimes)


def test_an_admitted_job_gates_its_pods_so_that_a_rank_can_move(job):
    assert not suspend.gates_its_pods(job)
    assert suspend.gates_its_pods(suspend.resumed(job, "workload", {}))


def test_the_gate_comes_out_with_no_other_object_at_hand_as_in_an_uninstall(job):
    def stored(edited):
        tree = to_tree(edited)
        tree.pop("jobSet", None)  # Worked out from a TrainJob's runtime, and not in the API.
        return decode(kinds.kind_of(job), tree)

    stopped = stored(suspend.queued(suspend.resumed(job, "workload", {})))
    assert suspend.as_submitted(stopped) == stored(suspend.queued(job))
