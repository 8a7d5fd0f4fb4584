"""What `plan`, `why`, `check` and `snapshot` make of each thing that confines a pod."""

from collections import Counter

import confines as c
import pytest
from confines import hall, job, pod, term, thing

from closeknit.model import HOSTNAME
from closeknit.sandbox import objects
from closeknit.sandbox.objects import BLOCK, GPU, RACK

NOW = "2026-03-01T12:00:00Z"


class Plan:
    def __init__(self, found):
        self.entries = {entry["name"]: entry for entry in found["workloads"]}
        self.warnings = "\n".join(found["warnings"])

    def nodes(self, name):
        return sorted(each["node"] for each in self.entries[name]["pods"])

    def racks(self, name):
        return Counter(node[:3] for node in self.nodes(name))

    def waits(self, name):
        assert self.entries[name]["state"] == "pending"
        return self.entries[name]["message"]


@pytest.fixture
def plan(run, ask, saved, tmp_path):
    """Every input must also give the same plan by way of a snapshot, and get through the rest."""

    def planned(*manifests):
        source, copy = saved(*manifests), tmp_path / "snapshot.json"
        found = ask("plan", source, "--now", NOW)
        assert run("snapshot", source, "--now", NOW, "-o", copy)[0] == 0
        assert ask("plan", copy) == found
        assert run("check", source)[0] in (0, 1)
        for entry in found["workloads"]:
            assert ask("why", entry["name"], copy)["state"] == entry["state"]
        return Plan(found)

    return planned


def holding(name, node, gpus):
    return pod(name, node, container={"resources": {"limits": {GPU: gpus}}})


@pytest.mark.parametrize("group", ["closeknit.dev", "scheduling.k8s.io"])
def test_a_policy_needs_no_kueue_object(plan, group):
    nodes = objects.racks([1], 3) + objects.racks([2], 2) + objects.racks([3], 1)
    policy = c.topology_policy("tight", {RACK: 100, BLOCK: 10}, group)
    found = plan(nodes, policy, job("train", 2, 4, queue=None, policy="tight"))
    assert (found.racks("train"), found.warnings) == ({"r02": 2}, "")


def test_a_policy_job_takes_its_label_or_the_default_queue_or_no_quota(plan):
    cluster = [*hall(quota=4), c.topology_policy("tight", {RACK: 100})]
    free, named = (
        job(name, 2, 4, queue=queue, policy="tight") for name, queue in (("a", None), ("b", "q"))
    )
    found = plan(cluster, free, named, job("late", 3, 4, queue=None, policy="tight"))
    assert len(found.racks("a")) == 1
    assert "ClusterQueue q" in found.waits("b")
    assert "default/a may not be evicted: this job is in no queue" in found.waits("late")
    default = objects.kueue("LocalQueue", "default", spec={"clusterQueue": "q"})
    assert "ClusterQueue q" in plan(cluster, default, free).waits("a")


def test_a_policy_that_is_missing_or_unusable_is_named(plan, run, saved):
    train = job("train", policy="tight")
    assert "TopologyPolicy tight does not exist" in plan(hall(), train).waits("train")
    astray = job("train", queue=None, pod_annotations={c.POLICY: "tight"})
    assert "make it an annotation of the job" in plan(hall(), astray).warnings
    unlabelled = c.topology_policy("tight", {"example.com/clique": 100})
    assert "without the label example.com/clique" in plan(hall(), unlabelled, train).waits("train")
    for weights in ({}, {HOSTNAME: 1, RACK: 2}, {RACK: -1}, {"no key": 1}):
        status, _, err = run("plan", saved(c.topology_policy("tight", weights)))
        assert (status, "TopologyPolicy tight: spec.levels" in err) == (2, True)


def test_check_and_map_read_a_policys_levels(run, saved):
    def checked(weights):
        return run("check", saved(objects.racks([1, 2, 5], 2), c.topology_policy("p", weights)))

    assert "No problems" in checked({RACK: 9, BLOCK: 1})[1]
    assert f"weight {RACK} above" in checked({RACK: 1, BLOCK: 9})[1]
    assert checked({"example.com/rakc": 9})[0] == 1
    assert "r02" in run("map", saved(objects.racks([1, 2]), c.topology_policy("p", {RACK: 9})))[1]


def test_a_spread_binds_or_is_a_wish(plan):
    even = c.spread(term("train", RACK))
    found = plan(hall(), job("train", 4, spec=even, preferred=RACK))
    assert found.racks("train") == {"r01": 2, "r02": 2}
    assert "scatters the pods that kueue.x-k8s.io/podset-preferred-topology" in found.warnings
    message = plan(hall(), job("train", 4, spec=even, required=RACK)).waits("train")
    assert f"topologySpreadConstraint of maxSkew 1 over {RACK}" in message
    wish = c.spread(term("train", RACK, whenUnsatisfiable="ScheduleAnyway"))
    assert plan(hall(), job("train", 4, spec=wish)).racks("train") == {"r01": 2, "r02": 2}
    assert len(plan(hall(), job("train", 4, spec=wish, required=RACK)).racks("train")) == 1


def test_affinity_counts_bound_pods_and_earlier_gangs(plan):
    found = plan(
        hall(),
        pod("cache", "r02-n01"),
        pod("loner", "r02-n02", spec=c.apart(term("reader"))),
        job("reader", 2, spec=c.near(term("cache", RACK))),
        job("apart", 3, spec=c.apart(term("apart"), term("reader"))),
        job("late", 1, spec=c.apart(term("apart", RACK))),
        job("orphan", 1, spec=c.near(term("nobody"))),
    )
    assert found.nodes("reader") == ["r02-n01"] * 2
    assert found.nodes("apart") == ["r01-n01", "r01-n02", "r02-n02"]
    assert "These count against it: default/apart" in found.waits("late")
    assert "podAffinity to pods with app=nobody" in found.waits("orphan")


def test_a_rival_is_evicted_from_a_node_that_the_job_does_not_use(plan):
    cluster = hall(1)[:-2] + objects.queue(
        "q", 8, preemption={"withinClusterQueue": "LowerPriority"}
    )
    owner = {"apiVersion": "batch/v1", "kind": "Job", "name": "low"}
    running = holding("low", "r01-n01", 1)
    running["metadata"]["ownerReferences"] = [owner]
    high = job("high", 1, 4, spec=c.apart(term("low", RACK)), priority_class="high")
    urgent = objects.kueue("WorkloadPriorityClass", "high", value=9)
    found = plan(cluster, urgent, job("low"), running, high)
    assert found.entries["high"]["evicts"] == ["default/low"]


def test_a_host_port_is_one_to_a_node(plan):
    found = plan(
        hall(),
        pod("web", "r01-n01", container=c.port(80)),
        job("a", 3, container=c.port(80)),
        job("b", spec={"hostNetwork": True}, container={"ports": [{"containerPort": 80}]}),
        job("udp", 4, container=c.port(80, "UDP")),
    )
    assert found.nodes("a") == ["r01-n02", "r02-n01", "r02-n02"]
    assert "host port 80/TCP" in found.waits("b")
    assert len(set(found.nodes("udp"))) == 4


def test_a_bound_volume_confines_its_pods(plan):
    disk = c.volume("data", HOSTNAME, ["r02-n02"], "ReadWriteOnce")
    found = plan(
        hall(), disk, job("a", spec=c.mounts("data")), job("b", 2, 4, spec=c.mounts("data"))
    )
    assert found.nodes("a") == ["r02-n02"]
    assert "3 nodes out of reach of PersistentVolumeClaim default/data" in found.waits("b")
    assert "Job default/b: placement does not take account of the ReadWriteOnce" in found.warnings
    assert "default/a" not in found.warnings


def test_overhead_and_defaults_take_room(plan):
    cluster = [*objects.racks([1], 1), c.topology_policy("p", {RACK: 1})]
    limits = {"limits": [{"type": "Container", "defaultRequest": {"cpu": "70"}}]}
    cluster.append(thing("v1", "LimitRange", "usual", spec=limits))
    cluster.append(thing("node.k8s.io/v1", "RuntimeClass", "vm", overhead={"podFixed": {"cpu": 3}}))
    assert plan(cluster, job("a", 2, queue=None, policy="p")).nodes("a")
    heavy = job("a", 2, queue=None, policy="p", spec={"runtimeClassName": "vm"})
    assert plan(cluster, heavy).waits("a")


def test_numa_zones_that_the_kubelet_would_refuse_are_left_out(plan):
    split = [holding("x", "r01-n01", 4), c.zones("r01-n01", [2, 2])]
    cluster = [*hall(1, gpus=8), *split, c.zones("r01-n02", [4, 4])]
    found = plan(cluster, *(job(name, 1, 3) for name in "abc"))
    assert found.nodes("a") + found.nodes("b") == ["r01-n02"] * 2
    assert "NUMA zones" in found.waits("c")
    assert "NUMA zones" in plan(cluster, job("wide", 1, 8)).waits("wide")
    restricted = c.zones("r01-n02", [4, 4], "restricted")
    assert plan(cluster[:-1], restricted, job("wide", 1, 8)).nodes("wide") == ["r01-n02"]


def test_only_guaranteed_pods_have_their_cpus_aligned(plan):
    cluster = [*objects.racks([1], 1), c.topology_policy("p", {RACK: 1})]
    cluster.append(c.zones("r01-n01", [2, 2], resource="cpu"))

    def fits(resources, **spec):
        made = job("a", queue=None, policy="p", container={"resources": resources}, spec=spec)
        return bool(plan(cluster, made).nodes("a"))

    four, one = ({"limits": {"cpu": cpus, "memory": "1Gi"}} for cpus in (4, 1))
    assert [fits(four), fits(one), fits({"requests": four["limits"]})] == [False, True, True]
    assert not fits(one, initContainers=[{"name": "setup", "resources": four}])


def test_a_running_job_is_not_counted_on_top_of_its_report(plan):
    running = holding("old", "r01-n01", 3)
    running["metadata"]["ownerReferences"] = [{"kind": "Job", "name": "old"}]
    for free in ([1, 4], [4, 4]):
        cluster = [*hall(1, 1, gpus=8), c.zones("r01-n01", free), job("old", 1, 3), running]
        found = plan(cluster, job("a", 1, 3), job("b", 1, 2))
        assert (found.nodes("a"), found.nodes("b")) == (["r01-n01"], [])


def test_gpus_that_can_share_a_zone_or_an_nvlink_group_are_preferred(plan):
    cluster = [*hall(1, gpus=8), holding("x", "r01-n01", 4)]
    assert plan(cluster, job("a", 1, 4)).nodes("a") == ["r01-n01"]
    lenient = [c.zones("r01-n01", [2, 2], "none"), c.zones("r01-n02", [4, 4], "none")]
    found = plan(cluster, lenient, job("a", 1, 4), job("b", 2, 4))
    assert (found.nodes("a"), found.nodes("b")) == (["r01-n02"], ["r01-n01", "r01-n02"])
    for node, size in zip(cluster, ("1", "4"), strict=False):
        node["metadata"]["labels"]["closeknit.dev/nvlink-group-size"] = size
    assert plan(cluster, job("a", 1, 4)).nodes("a") == ["r01-n02"]


def test_claimed_gpus_count_in_quota_and_placement(plan):
    published = [c.devices("r01-n01", 8), c.devices("r01-n01", 4, generation=2)]
    published += [c.devices("r01-n02", 4), c.devices("r01-n02", 8, generation=2, slices=2)]
    cluster = [*hall(1, 3, gpus=0, quota=12), *published, c.claim_template("four", 4)]
    a, b, big = (job(n, k, 0, spec=c.claims("four")) for n, k in (("a", 2), ("b", 1), ("big", 4)))
    found = plan(cluster, a, b, big, job("plugin"))
    assert found.nodes("a") == ["r01-n01", "r01-n02"]
    assert found.entries["b"]["reason"] == "TopologyPlacementFailed"
    assert "16" in found.waits("big")
    assert "2 nodes with GPUs for claims only" in found.waits("plugin")
    served = thing(c.DRA, "DeviceClass", c.GPUS, spec={"extendedResourceName": GPU})
    found = plan(cluster, served, job("plugin"), a)
    assert (len(found.nodes("plugin")), found.nodes("a")) == (1, [])


def test_a_named_claim_counts_once_and_keeps_its_pods_together(plan):
    cluster = [*hall(1, gpus=0), c.devices("r01-n01", 2), c.devices("r01-n02", 4)]
    claim = thing(c.DRA, "ResourceClaim", "ours", spec=c.claim_template("", 4)["spec"]["spec"])
    sharing = job("a", 2, 0, spec={"resourceClaims": [{"name": "x", "resourceClaimName": "ours"}]})
    assert plan(cluster, claim, sharing).nodes("a") == ["r01-n02"] * 2

    named = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["r01-n02"]}]}
    results = [{"driver": c.GPUS, "device": f"gpu-{number}"} for number in range(4)]
    allocation = {"devices": {"results": results}, "nodeSelector": {"nodeSelectorTerms": [named]}}
    claim["status"] = {"allocation": allocation, "reservedFor": [{"name": "first"}]}
    cluster += [claim, pod("first", "r01-n02"), c.claim_template("three", 3)]
    found = plan(cluster, sharing, job("b", 1, 0, spec=c.claims("three")))
    assert (found.nodes("a"), found.nodes("b")) == (["r01-n02"] * 2, [])


def test_a_node_has_one_compute_domain_channel(plan):
    channel = {"channel": {"resourceClaimTemplate": {"name": "imex"}}}
    domain = thing("resource.nvidia.com/v1beta1", "ComputeDomain", "imex", spec=channel)
    found = plan(hall(1), domain, *(job(name, 2, spec=c.claims("imex")) for name in "ab"))
    assert found.nodes("a") == ["r01-n01", "r01-n02"]
    assert "the ComputeDomain channel" in found.waits("b")


def shuns(*terms, weight=100):
    wishes = [{"weight": weight, "podAffinityTerm": each} for each in terms]
    preferred = {"preferredDuringSchedulingIgnoredDuringExecution": wishes}
    return {"affinity": {"podAntiAffinity": preferred}}


def test_replicas_that_prefer_to_be_apart_share_a_node_only_when_they_must(plan):
    replicas = [job(f"web{n}", app="web", spec=shuns(term("web"))) for n in range(6)]
    found = plan(hall(), *replicas)
    nodes = [found.nodes(f"web{n}")[0] for n in range(6)]
    assert len(set(nodes[:4])) == 4 and sorted(Counter(nodes).values()) == [1, 1, 2, 2]
    assert not found.warnings


def test_one_jobs_own_pods_keep_apart_by_node_and_by_rack(plan):
    found = plan(hall(), job("a", 5, spec=shuns(term("a"))))
    assert sorted(Counter(found.nodes("a")).values()) == [1, 1, 1, 2]
    assert len(plan(hall(3), job("a", 3, spec=shuns(term("a", RACK)))).racks("a")) == 3


def test_a_preference_to_be_apart_never_widens_a_job_that_asks_to_be_close(plan):
    found = plan(hall(), job("a", 4, preferred=RACK, spec=shuns(term("a"))))
    assert len(found.racks("a")) == 1 and list(Counter(found.nodes("a")).values()) == [2, 2]
    db = pod("db", "r01-n01")
    found = plan(hall(), db, job("a", 2, gpus=4, required=RACK, spec=shuns(term("db"))))
    assert found.racks("a") == {"r02": 2}


def test_a_prefer_no_schedule_taint_is_avoided_unless_tolerated_or_needed(plan):
    cluster = hall(1)
    cluster[0]["spec"] = {"taints": [{"key": "worn", "effect": "PreferNoSchedule"}]}
    tolerant = {"tolerations": [{"key": "worn", "operator": "Exists"}]}
    assert plan(cluster, job("a", gpus=4, spec=tolerant)).nodes("a") == ["r01-n01"]
    found = plan(cluster, job("a", gpus=4), job("b", gpus=4))
    assert (found.nodes("a"), found.nodes("b")) == (["r01-n02"], ["r01-n01"])


def test_a_preference_with_no_weight_makes_the_job_invalid(plan):
    entry = plan(hall(), job("a", spec=shuns(term("a"), weight=0))).entries["a"]
    assert entry["state"] == "invalid" and "[0].weight" in entry["message"]


def test_a_short_last_slice_has_the_last_ranks_and_counts_as_a_slice(plan):
    taken = pod("other", "r01-n01", container={"resources": {"limits": {GPU: 4}}})
    found = plan(hall(), taken, job("a", 3, gpus=4, slices=(RACK, 2)))
    assert [each["node"][:3] for each in found.entries["a"]["pods"]] == ["r02", "r02", "r01"]
    waiting = plan(hall(), job("a", 5, gpus=4, slices=(RACK, 2))).waits("a")
    assert "2 of its 3 slices" in waiting


def test_what_is_not_modelled_is_named(plan):
    wish = {"weight": 1, "podAffinityTerm": term("x")}
    spec = {
        "affinity": {"podAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [wish]}},
        "volumes": [{"name": "scratch", "ephemeral": {}}, *c.mounts("absent")["volumes"]],
        **c.claims("nic"),
        **c.spread(term("a", matchLabelKeys=["shard"])),
    }
    found = plan(hall(), c.claim_template("nic", of="rdma.example.com"), job("a", spec=spec))
    for name in ("preferred podAffinity", "scratch", "default/absent", "rdma.example.com", "shard"):
        assert name in found.warnings
    assert found.nodes("a")


def test_a_rule_that_the_api_server_would_refuse_makes_the_job_invalid(plan):
    entry = plan(hall(), job("a", spec=c.spread(term("a", maxSkew=0)))).entries["a"]
    assert entry["state"] == "invalid"
    assert "spec.template.spec.topologySpreadConstraints[0].maxSkew" in entry["message"]
