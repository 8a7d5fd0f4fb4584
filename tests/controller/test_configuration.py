"""Kueue's Configuration as fields of the SchedulerPolicy, with no control plane."""

from fractions import Fraction

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from offline import Offline
from rehearsal import Rehearsal, manifest

from closeknit.apis import keys, kinds
from closeknit.apis.codec import ObjectError
from closeknit.controller.state.record import Phase
from closeknit.model import FrozenMap
from closeknit.model.quota_rules import QuotaRules, Transformation
from closeknit.sandbox import objects
from closeknit.sandbox.objects import FLAVOR, GPU

CREDITS = {"transformations": [{"input": GPU, "strategy": "Replace", "outputs": {"credits": 2.5}}]}


def policy(**spec):
    return manifest("closeknit.dev/v1alpha1", "SchedulerPolicy", "default") | {"spec": spec}


def covering(**quotas):
    queue = objects.queue("q", 0)[0]
    resources = [{"name": name, "nominalQuota": quota} for name, quota in quotas.items()]
    flavors = [{"name": FLAVOR, "resources": resources}]
    queue["spec"]["resourceGroups"] = [{"coveredResources": list(quotas), "flavors": flavors}]
    return queue


def pod(name, limits, **spec):
    spec["containers"] = [{"name": "main", "resources": {"limits": limits}}]
    spec["schedulingGates"] = [{"name": keys.TOPOLOGY_GATE}]
    return manifest("v1", "Pod", name, **spec)


def usage(cluster, name):
    (assignment,) = cluster.controller.record(name).status.admission.pod_set_assignments
    return assignment.resource_usage


def test_quota_counts_credits_while_nodes_hold_gpus_whatever_the_policy_becomes():
    cluster = Rehearsal(policy(resources=CREDITS), covering(credits=25), nodes=2)
    cluster.apply(*(pod(name, {GPU: 4}) for name in "abc"))
    running = cluster.running()
    assert len({node for node, _ in running.values()}) == 2
    assert usage(cluster, "a") == {"credits": "10"}
    assert "It needs 10 credits" in cluster.why("c").message

    for changed in (policy(), policy(resources={"excludeResourcePrefixes": ["nvidia"]})):
        cluster.apply(changed)
        cluster.restart()
        (held,) = cluster.controller.record("a").admission.quota.pod_sets
        assert (held.requests, held.charged) == ({GPU: 4}, {"credits": 10})
        assert cluster.running().items() >= running.items() and not cluster.stopped
    assert "c" in cluster.running()


@pytest.mark.parametrize(
    "rules",
    [{"excludeResourcePrefixes": ["nvidia.com/"]}, {"quotaCheckStrategy": "IgnoreUndeclared"}],
)
def test_a_resource_that_quota_ignores_must_still_fit_a_node(rules):
    cluster = Rehearsal(covering(cpu=100), nodes=1)
    cluster.apply(*(pod(name, {GPU: 4, "cpu": 1}) for name in "abc"))
    assert f"no quota for {GPU}" in cluster.why("a").message
    cluster.apply(policy(resources=rules))
    assert (len(cluster.running()), usage(cluster, "a")) == (2, {"cpu": "1"})
    assert cluster.why("c").refusal.reason == "TopologyPlacementFailed"


def test_devices_count_as_the_resource_that_their_class_is_mapped_to():
    classes = ["tpu.example.com", "gpu.example.com"]
    rules = {"deviceClassMappings": [{"name": "devices", "deviceClassNames": classes}]}
    request = {"name": "r", "exactly": {"deviceClassName": classes[0], "count": 3}}
    dra = "resource.k8s.io/v1"
    cluster = Rehearsal(
        policy(resources=rules),
        covering(devices=5),
        manifest(dra, "ResourceClaimTemplate", "three", spec={"devices": {"requests": [request]}}),
    )
    claims = [{"name": "c", "resourceClaimTemplateName": "three"}]
    cluster.apply(pod("a", {}, resourceClaims=claims), pod("b", {}, resourceClaims=claims))
    cluster.apply(pod("extended", {GPU: 2}))
    assert list(cluster.running()) == ["a"]
    cluster.apply(manifest(dra, "DeviceClass", classes[1], extendedResourceName=GPU))
    assert [usage(cluster, name) for name in cluster.running()] == [
        {"devices": "3"},
        {"devices": "2"},
    ]


@pytest.mark.parametrize(("shared", "running"), [(False, 2), (True, 3)])
def test_another_drivers_devices_are_placed_by_its_slices(shared, running):
    dra, driver, resource = "resource.k8s.io/v1", "fpga.example.com", "example.com/fpga"
    devices = [{"name": name, "allowMultipleAllocations": shared} for name in "xy"]
    pool = {"name": "p", "generation": 1, "resourceSliceCount": 1}
    request = {"name": "r", "exactly": {"deviceClassName": driver}}
    cluster = Rehearsal(
        covering(**{resource: 8}),
        manifest(
            dra, "ResourceSlice", "s", nodeName="r02-n03", driver=driver, pool=pool, devices=devices
        ),
        manifest(dra, "ResourceClaimTemplate", "one", spec={"devices": {"requests": [request]}}),
    )
    cluster.apply(pod("a", {}, resourceClaims=[{"name": "c", "resourceClaimTemplateName": "one"}]))
    assert usage(cluster, "a") == {resource: "0"}
    cluster.apply(manifest(dra, "DeviceClass", driver, extendedResourceName=resource))
    cluster.restart()
    cluster.apply(*(pod(name, {resource: 1}) for name in "bc"))
    assert [node for node, _ in cluster.running().values()] == ["r02-n03"] * running


def test_an_output_can_be_multiplied_and_reduced_but_a_request_cannot():
    memory = Transformation(FrozenMap({"total": Fraction(1)}), retain=False, multiply_by=GPU)
    allowance = Transformation(FrozenMap({"total": Fraction(-10), "cpu": Fraction(-1)}))
    per_core = Transformation(FrozenMap({"credits": Fraction(3)}))
    rules = QuotaRules((), FrozenMap({"vram": memory, GPU: allowance, "cpu": per_core}))
    counted = rules.counted(FrozenMap({"vram": 40, GPU: 2, "cpu": 1500}), ())
    assert counted == {"total": 60, GPU: 2, "cpu": 1500, "credits": 5}


@settings(derandomize=True, max_examples=50)
@given(st.dictionaries(st.sampled_from(["cpu", "memory", GPU]), st.integers(1, 2**50), min_size=1))
def test_replacing_each_resource_with_itself_changes_nothing(requests):
    same = {name: Transformation(FrozenMap({name: Fraction(1)}), False) for name in requests}
    assert QuotaRules((), FrozenMap(same)).counted(FrozenMap(requests), ()) is None


def waits(**ready):
    return Offline(policy(waitForPodsReady=ready))


def put_job(cluster, name, *, created=0, queue="q", suspended=True):
    job = objects.job(name, 2, queue=queue)
    job["metadata"]["creationTimestamp"] = cluster.at(created)
    job["spec"]["suspend"] = suspended
    cluster.put_job(cluster.stored(job))


def never_starts(cluster, record):
    cluster.decide()
    cluster.resume(record)
    cluster.review(record)
    cluster.review(record, 121)
    cluster.transitions.write_order.release_written(record.key)
    put_job(cluster, record.gang.name, created=-121)


def test_a_gang_is_deactivated_once_it_has_used_its_retries():
    cluster = waits(requeuingStrategy={"backoffLimitCount": 1, "backoffBaseSeconds": 7})
    record = cluster.submit("a", 2)
    never_starts(cluster, record)
    assert 7 <= record.status.requeue_state.requeue_at.timestamp() - cluster.now <= 8
    cluster.review(record, 8)
    never_starts(cluster, record)
    assert (record.desired_workload.spec.active, record.status.requeue_state) == (False, None)
    assert "backoffLimitCount of 1" in record.condition("Evicted").message
    cluster.now += 3600
    assert cluster.decide() == []


@pytest.mark.parametrize(("timestamp", "first"), [("Creation", "a"), ("Eviction", "b")])
def test_the_timestamp_says_whether_a_gang_that_timed_out_keeps_its_place(timestamp, first):
    cluster = waits(requeuingStrategy={"timestamp": timestamp})
    record = cluster.submit("a", 2)
    never_starts(cluster, record)
    put_job(cluster, "b", created=-60)
    assert cluster.engine.waiting()[0].name == first


@pytest.mark.parametrize(("limit", "after"), [("30s", 31), (None, 601), ("0s", None)])
def test_the_recovery_timeout_limits_the_wait_for_a_replacement_pod(limit, after):
    cluster = waits(recoveryTimeout=limit)
    record = cluster.run("a", 2)
    cluster.index.delete_pod("default/a-1")
    cluster.review(record)
    cluster.review(record, (after or 10**6) - 2)
    assert record.phase is Phase.RELEASED
    cluster.review(record, 2)
    assert (record.phase is Phase.PENDING) == bool(after)


@pytest.mark.parametrize(
    ("spec", "ready", "phase"),
    [
        ({}, "False", Phase.RELEASED),
        ({"waitForPodsReady": {}}, "True", Phase.RELEASED),
        ({"waitForPodsReady": {}}, "False", Phase.PENDING),
    ],
)
def test_a_running_pod_must_be_ready_only_under_wait_for_pods_ready(spec, ready, phase):
    cluster = Offline(policy(**spec))
    record = cluster.run("a", 2)
    node = record.pods["default/a-1"].spec.node_name
    cluster.put_pod("a", 1, node, conditions=[{"type": "Ready", "status": ready}])
    cluster.review(record)
    cluster.review(record, 601)
    assert record.phase is phase
    if phase is Phase.PENDING:
        assert "Only 1 of its 2 pods had become ready" in record.condition("Evicted").message


def test_a_lowered_timeout_counts_from_the_change():
    cluster = waits(recoveryTimeout="1h")
    record = cluster.run("a", 2)
    cluster.index.delete_pod("default/a-1")
    cluster.review(record)
    cluster.sync.put(cluster.stored(policy(waitForPodsReady={"recoveryTimeout": "1m"})))
    cluster.review(record, 1000)
    assert record.phase is Phase.RELEASED
    cluster.review(record, 61)
    assert record.phase is Phase.PENDING


def test_block_admission_admits_one_gang_at_a_time_across_a_restart():
    cluster = Rehearsal(policy(waitForPodsReady={"blockAdmission": True}))
    cluster.stuck.add("a")
    cluster.apply(*(pod(name, {GPU: 4}) for name in "abc"))
    cluster.restart()
    why = cluster.why("b")
    assert (why.refusal.reason, why.blockers[0].name) == ("WaitingForPodsReady", "default/a")
    assert not cluster.running()
    cluster.end("a", "Running")
    assert list(cluster.running()) == ["a", "b", "c"]


def test_a_job_with_no_queue_waits_for_one_unless_it_has_started():
    selector = {"matchLabels": {"batch": "yes"}}
    cluster = Offline(
        policy(manageJobsWithoutQueueName=True, managedJobsNamespaceSelector=selector)
    )
    put_job(cluster, "started", queue="", suspended=False)
    put_job(cluster, "new", queue="")
    assert not cluster.transitions.records

    namespace = {"name": "default", "labels": {"batch": "yes"}}
    cluster.sync.put(
        cluster.stored({"apiVersion": "v1", "kind": "Namespace", "metadata": namespace})
    )
    cluster.index.reconsider()
    record = cluster.record("new")
    cluster.review(record)
    assert (cluster.decide(), cluster.record("started")) == ([], None)
    assert keys.QUEUE in cluster.engine.explain(record.key, cluster.now).message
    cluster.submit("new")
    cluster.decide()
    assert record.phase is Phase.ADMITTED


def test_a_gang_that_ran_with_no_queue_runs_on_and_the_next_one_waits():
    cluster = Rehearsal()
    first, second = (pod(name, {GPU: 4}) for name in "ab")
    first["metadata"]["labels"] = second["metadata"]["labels"] = {}
    cluster.apply(first)
    cluster.apply(policy(manageJobsWithoutQueueName=True), second)
    cluster.restart()
    assert (list(cluster.running()), cluster.stopped) == (["a"], [])
    assert "names no LocalQueue" in cluster.why("b").message


@pytest.mark.parametrize(
    ("spec", "field"),
    [
        ({"timeouts": {"start": "1m"}, "waitForPodsReady": {"timeout": "2m"}}, "Ready.timeout"),
        ({"waitForPodsReady": {"timeout": "0s"}}, "Ready.timeout"),
        ({"resources": {"transformations": [{"input": "a"}] * 2}}, "[1].input"),
        ({"resources": {"transformations": [{"input": "a", "outputs": {"b": "x"}}]}}, "outputs[b]"),
        ({"resources": {"excludeResourcePrefixes": [""]}}, "excludeResourcePrefixes"),
        ({"managedJobsNamespaceSelector": {"matchLabels": {"a": "no good"}}}, "NamespaceSelector"),
    ],
)
def test_a_bad_setting_is_named_and_the_last_good_policy_stands(spec, field):
    cluster = Offline(policy(resources=CREDITS))
    with pytest.raises(ObjectError) as refusal:
        cluster.sync.put(cluster.stored(policy(**spec)))
    assert field in str(refusal.value)
    assert cluster.sync.catalog.policy == cluster.sync.value(kinds.POLICY, "default")
