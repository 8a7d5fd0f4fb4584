"""The cooldown that stops preemption going in a circle outlives the controller."""

from rehearsal import Rehearsal, manifest, template

from closeknit.apis import keys, kinds
from closeknit.sandbox import objects

PRIORITIES = {"owner": 0, "borrower": 1, "urgent": 2}


def replica(name, queue):
    made = manifest("apps/v1", "StatefulSet", name, replicas=1, template=template())
    made["metadata"]["labels"] = {keys.QUEUE: queue, keys.PRIORITY_CLASS: name}
    return made


def test_plan_and_a_restart_keep_a_displaced_gang_from_reclaiming_again_at_once():
    cluster = Rehearsal(
        *objects.queue("guest", 0, cohortName="lab"),
        *(objects.kueue("WorkloadPriorityClass", n, value=v) for n, v in PRIORITIES.items()),
        quota=4,
        cohortName="lab",
        preemption={"withinClusterQueue": "LowerPriority", "reclaimWithinCohort": "Any"},
    )
    for name, queue in (("borrower", "guest"), ("owner", "q"), ("urgent", "q")):
        cluster.apply(replica(name, queue))
        assert list(cluster.running()) == [f"{name}-0"]

    # The borrower is back in line first, as the owner is held up for a moment.
    cluster.edit(kinds.LOCAL_QUEUE, "q", stopPolicy="Hold")
    cluster.delete(kinds.STATEFUL_SET, "urgent")
    cluster.delete(kinds.POD, "urgent-0")
    cluster.rest(60)
    cluster.edit(kinds.LOCAL_QUEUE, "q", stopPolicy="None")
    cluster.restart()
    assert list(cluster.running()) == ["borrower-0"]
    cluster.rest(600)
    assert list(cluster.running()) == ["owner-0"]
