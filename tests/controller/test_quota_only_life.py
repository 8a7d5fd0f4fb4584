from rehearsal import Rehearsal, manifest, template

from closeknit.apis import keys, kinds
from closeknit.sandbox import objects


def growing(**options):
    flavor = objects.kueue("ResourceFlavor", objects.FLAVOR, spec={"nodeLabels": objects.POOL})
    flavor["metadata"]["annotations"] = {keys.PLACEMENT: keys.QUOTA_ONLY}
    return Rehearsal(flavor, nodes=0, **options)


def test_a_stateful_set_is_released_with_no_nodes_and_kept_across_a_restart():
    rehearsal = growing(quota=12)
    spec = {"replicas": 2, "podManagementPolicy": "Parallel", "template": template()}
    rehearsal.apply(manifest("apps/v1", "StatefulSet", "serve", **spec))
    before = rehearsal.running()
    assert (len(before), rehearsal.gpus_charged()) == (2, 8)
    assert rehearsal.read(kinds.POD, "serve-0").spec.node_selector == objects.POOL
    rehearsal.restart()
    rehearsal.delete(kinds.POD, "serve-1")
    rehearsal.rest(1)
    assert (len(rehearsal.running()), rehearsal.gpus_charged()) == (2, 8)
    assert (rehearsal.running()["serve-0"], rehearsal.stopped) == (before["serve-0"], [])
    rehearsal.edit(kinds.STATEFUL_SET, "serve", replicas=1)
    assert (rehearsal.gpus_charged(), rehearsal.stopped) == (4, [])


def test_freed_quota_admits_the_next_although_no_gpu_is_free():
    rehearsal = growing(quota=4)
    for name in ("one", "two"):
        rehearsal.make_pod(name, template())
        rehearsal.rest(1)
    assert list(rehearsal.running()) == ["one"]
    rehearsal.end("one", "Succeeded")
    assert list(rehearsal.running()) == ["two"]
