"""What an admission adds to each kind that can be suspended, and taking it out again."""

import pytest
from hall import example

from closeknit.manifests import kinds
from closeknit.manifests.catalog import Catalog
from closeknit.manifests.decoding import decode, to_tree
from closeknit.manifests.jobs import adapter_for, editing


@pytest.fixture(params=["jobset", "pytorchjob", "mpijob", "trainjob", "rayjob", "raycluster"])
def job(request):
    catalog = Catalog()
    for tree in example(request.param):
        read = decode(kinds.find_kind(tree["apiVersion"], tree["kind"]), tree)
        catalog.put(read)
    return adapter_for(read).resolved(read, (), catalog.training_runtimes)


def test_an_admitted_job_gates_its_pods_so_that_a_rank_can_move(job):
    assert not editing.gates_its_pods(job)
    assert editing.gates_its_pods(editing.resumed(job, "workload", {}))


def test_the_gate_comes_out_with_no_other_object_at_hand_as_in_an_uninstall(job):
    def stored(edited):
        tree = to_tree(edited)
        tree.pop("jobSet", None)  # Worked out from a TrainJob's runtime, and not in the API.
        return decode(kinds.kind_of(job), tree)

    stopped = stored(editing.queued(editing.resumed(job, "workload", {})))
    assert editing.as_submitted(stopped) == stored(editing.queued(job))
