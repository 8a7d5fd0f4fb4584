"""A job's attained service is kept on its Workload, so `plan` and a restart order it alike."""

from rehearsal import Rehearsal, manifest, template

from closeknit.apis import keys, kinds
from closeknit.sandbox import objects


def replica(name, **labels):
    made = manifest("apps/v1", "StatefulSet", name, replicas=1, template=template())
    made["metadata"]["labels"] |= labels
    return made


def test_an_evicted_job_still_yields_to_a_new_one_after_a_restart():
    cluster = Rehearsal(
        objects.policy(ordering={"favorShortJobs": True}),
        objects.kueue("WorkloadPriorityClass", "high", value=1),
        quota=4,
        preemption={"withinClusterQueue": "LowerPriority"},
    )
    cluster.apply(replica("veteran"))
    cluster.rest(7200)
    cluster.apply(replica("urgent", **{keys.PRIORITY_CLASS: "high"}))
    cluster.rest(60)
    cluster.apply(replica("new"))
    cluster.restart()
    assert cluster.controller.engine.waiting()[-1].served == 7200
    cluster.delete(kinds.STATEFUL_SET, "urgent")
    cluster.delete(kinds.POD, "urgent-0")
    cluster.rest()
    assert list(cluster.running()) == ["new-0"]
