"""A group of pods keeps a failed member's rank, whatever has become of the others."""

import pytest
from rehearsal import Rehearsal, template

from closeknit.apis import keys, kinds


def join(cluster, name, gpus=4):
    size = {keys.GROUP_SIZE: "4"}
    cluster.make_pod(name, template(gpus), {keys.POD_GROUP: "g"}, size)


@pytest.mark.parametrize("first_gpus", [4, 1], ids=["one shape", "two shapes"])
@pytest.mark.parametrize(
    "steps",
    [
        "succeed fail",
        "fail succeed",
        "succeed delete",
        "succeed restart fail",
        "succeed fail restart",
        "succeed collect fail",
        "succeed collect restart fail",
        "fail restart",
        "delete restart",
    ],
)
def test_the_healthy_members_run_on_and_a_replacement_joins_them(steps, first_gpus):
    cluster = Rehearsal()
    for index in range(4):
        join(cluster, f"g-{index}", 4 if index else first_gpus)
    cluster.rest()
    before = cluster.running()
    actions = {
        "succeed": lambda: cluster.end("g-0", "Succeeded"),
        "collect": lambda: cluster.delete(kinds.POD, "g-0"),
        "fail": lambda: cluster.end("g-1", "Failed"),
        "delete": lambda: cluster.delete(kinds.POD, "g-1"),
        "restart": cluster.restart,
    }
    for step in steps.split():
        actions[step]()
        cluster.rest()
    assert cluster.gpus_charged() == 12 + first_gpus * ("succeed" not in steps)
    join(cluster, "g-again")
    cluster.rest()
    cluster.rest(3600)
    assert cluster.stopped == []
    assert cluster.running()["g-again"][0] in (before["g-0"][0], before["g-1"][0])


def test_with_no_replacement_the_rest_go_at_the_start_timeout():
    cluster = Rehearsal()
    for index in range(4):
        join(cluster, f"g-{index}")
    cluster.rest()
    cluster.end("g-0", "Succeeded")
    cluster.end("g-1", "Failed")
    cluster.rest(590)
    assert cluster.stopped == []
    cluster.rest(20)
    assert sorted(cluster.stopped) == ["g-2", "g-3"]


def test_a_member_that_succeeds_as_it_is_evicted_and_is_made_again_starts_with_the_rest():
    cluster = Rehearsal()
    for index in range(4):
        join(cluster, f"g-{index}")
    cluster.rest()
    marked = [{"type": "DisruptionTarget", "status": "True"}]
    cluster.put(
        cluster.get(kinds.POD, "g-0") | {"status": {"phase": "Succeeded", "conditions": marked}}
    )
    for index in range(1, 4):
        cluster.delete(kinds.POD, f"g-{index}")
    cluster.rest(3600)
    for index in range(4):
        join(cluster, f"g-again-{index}")
    cluster.rest(3600)
    assert len(cluster.running()) == 4
    assert len(cluster.names(kinds.WORKLOAD)) == 1


def test_a_group_whose_pods_come_back_while_its_old_workload_is_removed_gets_a_new_one():
    cluster = Rehearsal()
    for index in range(4):
        join(cluster, f"g-{index}")
    cluster.rest()
    for index in range(4):
        cluster.delete(kinds.POD, f"g-{index}")
    cluster.load()  # The new leader finds a Workload with no pods.
    for index in range(4):
        join(cluster, f"g-again-{index}")
    cluster.rest()
    assert len(cluster.running()) == 4
    assert len(cluster.names(kinds.WORKLOAD)) == 1
