import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from closeknit.apis import kinds
from closeknit.apis.codec import ObjectError, decode, to_tree
from closeknit.apis.topology_assignment import compress, expand
from closeknit.convert.state.engine_sync import EngineSync
from closeknit.convert.state.gangs import read_gang
from closeknit.convert.state.workload_status import write_admission
from closeknit.convert.workloads.workloads import draft_workload, to_gang
from closeknit.engine import Engine
from closeknit.sandbox.objects import BLOCK, RACK, fabric, job, kueue, policy, queue, racks


def wired(manifest):
    kind = kinds.find_kind(manifest["apiVersion"], manifest["kind"])
    return decode(kind, json.dumps(manifest).encode())


def fed(*manifests):
    sync = EngineSync(Engine())
    for manifest in manifests:
        sync.put(wired(manifest))
    return sync


def older(manifest, version="v1beta1"):
    return manifest | {"apiVersion": f"kueue.x-k8s.io/{version}"}


def test_older_spellings_mean_the_same():
    old = {"whenCanBorrow": "Borrow", "whenCanPreempt": "Preempt"}
    new = dict.fromkeys(old, "MayStopSearch")
    pairs = [
        (
            older(queue("q", 8, cohort="all", flavorFungibility=old, admissionChecks=["c"])[0]),
            queue(
                "q",
                8,
                cohortName="all",
                flavorFungibility=new,
                admissionChecksStrategy={"admissionChecks": [{"name": "c"}]},
            )[0],
        ),
        (
            older(kueue("Cohort", "c", spec={"parent": "p"}), "v1alpha1"),
            kueue("Cohort", "c", spec={"parentName": "p"}),
        ),
    ]
    for before, after in pairs:
        assert (wired(before).spec, wired(before).metadata) == (
            wired(after).spec,
            wired(after).metadata,
        )


def test_an_older_workload_lists_its_domains():
    domains = [{"values": ["a"], "count": 2}, {"values": ["b"], "count": 1}]
    assignment = {"topologyAssignment": {"levels": [RACK], "domains": domains}}
    status = {"admission": {"clusterQueue": "q", "podSetAssignments": [assignment]}}
    workload = wired(older(kueue("Workload", "w", spec={"podSets": []}, status=status)))
    written = workload.status.admission.pod_set_assignments[0].topology_assignment
    assert expand(written) == [("a",), ("a",), ("b",)]


@given(st.lists(st.tuples(st.text("ab", max_size=3), st.text("ab-1", max_size=5)), min_size=1))
def test_a_topology_assignment_keeps_every_rank(ranks):
    assert expand(compress((BLOCK, RACK), ranks)) == ranks


@pytest.mark.parametrize("levels", [3, 2, 0], ids=["hostname", "rack", "no topology"])
def test_an_admission_is_read_back_as_it_was_decided(levels):
    topology, flavor = fabric()
    del topology["spec"]["levels"][levels or 3 :]
    if not levels:
        del flavor["spec"]["topologyName"]
    sync = fed(*racks([1, 2], 2), topology, flavor, *queue("q", 16))
    workload = draft_workload(wired(job("j", 6, queue="q", gpus=2)), sync.catalog)
    gang = to_gang(workload, sync.catalog, 0.0)
    sync.engine.put_gang(gang)
    (admit,) = sync.engine.decide(5.0)
    written, exact = write_admission(admit.admission, sync.engine)
    status = {"admission": to_tree(written), "closeknit": {"podSets": to_tree(exact)}}
    stored = wired(kueue("Workload", "w", spec=to_tree(workload.spec), status=status))
    assert read_gang(None, stored, (), sync, 5.0)[1] == admit.admission
    assert bool(exact) == (levels != 3)
    if levels == 3:
        sync.delete(kinds.TOPOLOGY, "", topology["metadata"]["name"])
        assert write_admission(admit.admission, sync.engine) == (written, exact)


def test_a_refused_policy_leaves_the_last_good_one():
    sync = fed(policy(reservation={"after": "5m"}))
    with pytest.raises(ObjectError, match=r"spec\.reservation\.afer"):
        sync.put(wired(policy(reservation={"afer": "1m"})))
    assert sync.engine.policy.reservation.after == 300
    assert "afer" in sync.warnings()[0]
    sync.delete(kinds.POLICY, "", "default")
    assert (sync.engine.policy, sync.warnings()) == (Engine().policy, [])


def test_a_refused_queue_keeps_its_quota_and_stops_admitting():
    sync = fed(*fabric(), *queue("q", 8))
    with pytest.raises(ObjectError):
        sync.put(wired(queue("q", "lots")[0]))
    assert sync.value(kinds.CLUSTER_QUEUE, "q").resource_groups[0].quotas[0].nominal == 8
    assert "nominalQuota" in sync.engine.queue_status("q").message
    sync.put(wired(queue("q", 4)[0]))
    assert sync.engine.queue_status("q").reason == "Ready"


def test_a_cohort_refused_for_a_cycle_takes_effect_once_the_cycle_is_broken():
    sync = fed(kueue("Cohort", "a", spec={"parentName": "b"}))
    with pytest.raises(ObjectError, match="cycle"):
        sync.put(wired(kueue("Cohort", "b", spec={"parentName": "a"})))
    sync.put(wired(kueue("Cohort", "a")))
    assert (sync.value(kinds.COHORT, "b").parent, sync.warnings()) == ("a", [])


def test_a_null_is_the_same_as_an_absent_field():
    manifest = job("j")
    manifest["metadata"] |= {"annotations": None, "creationTimestamp": None}
    assert wired(manifest) == wired(job("j"))
