"""Kueue's Configuration as a policy, and its objects in both API versions."""

from copy import deepcopy

import pytest

from closeknit.apis import kinds
from closeknit.apis.codec import decode
from closeknit.apis.version_upgrade import downgrade, upgrade
from closeknit.convert.objects.kueue_configuration import default_configuration, translate
from closeknit.convert.objects.scheduler_policy import to_policy
from closeknit.errors import InputError
from closeknit.model.policy import PodsReady

OLD = "config.kueue.x-k8s.io/v1beta1"


def translated(gates=None, **fields):
    found = translate(default_configuration() | fields, "kueue", gates or {})
    tree = {"metadata": {"name": "default"}, "spec": found.spec}
    return to_policy(decode(kinds.POLICY, tree)), found


def test_kueues_defaults_replace_closeknits():
    policy, found = translated()
    assert (policy.timeouts.start, policy.pods_ready) == (1800, PodsReady())
    given = translated(waitForPodsReady={})[0]
    assert given.timeouts.start == 1800
    assert given.pods_ready == PodsReady(ages_from_eviction=True, needs_readiness=True)
    assert not (policy.reservation.enabled or policy.fair_sharing or policy.managed_namespaces)
    assert found.has_usual_lease and not found.warnings + found.blockers


def test_each_setting_is_carried_over_or_named():
    mapping = {"name": "memory-of-gpus", "deviceClassNames": ["a"], "sources": [{"counter": {}}]}
    policy, found = translated(
        {"PartialAdmission": False},
        fairSharing={"preemptionStrategies": ["LessThanInitialShare"]},
        admissionFairSharing={"usageHalfLifeTime": "1h0m0s", "resourceWeights": {"cpu": 2}},
        waitForPodsReady={"recoveryTimeout": "0s", "requeuingStrategy": {"backoffLimitCount": 3}},
        resources={"deviceClassMappings": [mapping]},
        manageJobsWithoutQueueName=True,
        integrations={"frameworks": ["pod"]},
        leaderElection={"leaderElect": False},
        objectRetentionPolicies={},
    )
    assert policy.fair_sharing and policy.preemption_strategies == ("LessThanInitialShare",)
    assert policy.admission_fair_sharing.resource_weights == {"cpu": 2}
    assert policy.pods_ready == PodsReady(0, False, 3, True, True)
    assert policy.quota_rules.device_classes == {"a": "memory-of-gpus"}
    assert not policy.managed_namespaces.matches({"kubernetes.io/metadata.name": "kueue"})
    assert "memory-of-gpus" in found.blockers[0] and not found.has_usual_lease
    for words in ("plain pods", "objectRetentionPolicies", "feature gate PartialAdmission"):
        assert words in " ".join(found.warnings)


@pytest.mark.parametrize("enable", [True, False])
def test_a_v1beta1_configuration_has_switches_and_other_defaults(enable):
    switch = {"enable": enable}
    policy, _ = translated(apiVersion=OLD, waitForPodsReady=switch, fairSharing=switch)
    assert (policy.fair_sharing, policy.pods_ready.blocks_admission) == (enable, enable)
    assert policy.timeouts.start == (300 if enable else 1800)


def test_without_its_timeouts_kueue_never_rolls_a_job_back():
    policy, _ = translated(featureGates={"DisableWaitForPodsReady": True})
    assert policy.timeouts.start > 10**8 and policy.pods_ready.recovery_timeout == 0


@pytest.mark.parametrize("tree", [None, {"apiVersion": "v1", "kind": "ConfigMap"}, []])
def test_anything_else_is_refused(tree):
    with pytest.raises(InputError):
        translate(tree, "kueue", {})


def placed(domains):
    topology = {"levels": ["rack", "host"], "domains": domains}
    return {"admission": {"podSetAssignments": [{"topologyAssignment": topology}]}}


@pytest.mark.parametrize(
    ("kind", "old", "new_key"),
    [
        ("ClusterQueue", {"spec": {"cohort": "all"}}, "cohortName"),
        ("LocalQueue", {"status": {"flavorUsage": [{"name": "f"}]}}, "flavorsUsage"),
        ("MultiKueueCluster", {"spec": {"kubeConfig": {"location": "s"}}}, "clusterSource"),
        (
            "Workload",
            {
                "spec": {
                    "priorityClassName": "high",
                    "priorityClassSource": "kueue.x-k8s.io/workloadpriorityclass",
                },
                "status": placed([{"values": ["r", f"n{n}"], "count": n + 1} for n in range(1200)]),
            },
            "priorityClassRef",
        ),
    ],
)
def test_an_object_comes_back_from_v1beta2_as_it_went(kind, old, new_key):
    obj = deepcopy(old)
    upgrade(kind, obj)
    assert new_key in next(iter(obj.values())) and str(obj).count("domainCount") <= 1000
    downgrade(kind, obj)
    assert obj == old
