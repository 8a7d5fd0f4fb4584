import pytest
from msgspec.structs import replace
from world import GPU, World, node, pods, quotas, rack, racks, resources

from closeknit.model import (
    HOSTNAME,
    BoundPod,
    ClusterQueue,
    Flavor,
    FrozenMap,
    NodeFilter,
    NodeTerm,
    PodState,
    Quota,
    Requirement,
    ResourceGroup,
    Selector,
    SizeRule,
    Slice,
    Taint,
    Toleration,
    Topology,
)

NVL72 = [4] * 18


def test_slices_of_sixteen_are_never_split_eighteen_and_fourteen():
    nodes = World([NVL72] * 4, 4).submit(
        "job", pods(32, 4, preferred="rack", slices=[("rack", 16)])
    )
    assert racks(nodes) == {"r0": 16, "r1": 16}


def test_a_gang_that_spans_racks_is_split_evenly_over_the_tightest():
    world = World([[8] * 15, [8], [8] * 8, [8] * 8])
    assert racks(world.submit("job", pods(16, preferred="rack"))) == {"r2": 8, "r3": 8}


def test_the_idle_domain_is_used_rather_than_two_half_full_ones():
    world = World([[8, 0], [0, 8], [8, 8]])
    assert racks(world.submit("job", pods(2, preferred="rack"))) == {"r2": 2}


def test_the_fullest_rack_that_fits_is_used():
    world = World([[8] * 4, [8, 8, 0, 0], [8, 8, 8, 0]])
    assert racks(world.submit("job", pods(2, required="rack"))) == {"r1": 2}


@pytest.mark.parametrize(
    "small",
    [
        pods(1, 1),
        pods(1, 1, required="rack"),
        pods(2, 0, cpu=500),
        pods(2, 0, cpu=500, preferred="rack"),
    ],
)
def test_small_and_cpu_only_pods_go_on_nodes_that_are_already_broken(small):
    assert set(World([[8, 8], [8, 4], [8, 8]]).submit("job", small)) == {"r1-n1"}


def test_a_gang_takes_few_nodes_and_spares_whole_ones():
    world = World([[8, 6, 6, 2, 2, 2]])
    assert set(world.submit("job", pods(6, 2, required="rack"))) == {"r0-n1", "r0-n2"}


def test_a_gang_too_large_for_the_exact_search_still_gets_the_fewest_blocks():
    world = World([[[8] * 16] * 8] * 12)
    nodes = world.submit("job", pods(9000, 1, preferred="rack"))
    assert len(nodes) == 9000 and len({name.split("-")[0] for name in nodes}) == 9


@pytest.mark.parametrize("launcher_cpu", [0, 1000])
@pytest.mark.parametrize("group", [None, "all"])
def test_neighbouring_ranks_share_a_rack_across_pod_sets(launcher_cpu, group):
    launcher = pods(1, name="launcher", cpu=launcher_cpu, preferred="rack", group=group)
    workers = pods(3, name="workers", preferred="rack", group=group)
    ranks = list(map(rack, World([[8, 8], [8, 8]]).submit("job", launcher, workers)))
    assert ranks[0] == ranks[1] != ranks[2] == ranks[3]


def test_a_cpu_launcher_joins_its_workers():
    launcher = pods(1, 0, name="launcher", cpu=1000, preferred="rack")
    workers = pods(2, name="workers", required="rack")
    assert racks(World([[0, 8], [8, 8]]).submit("job", launcher, workers)) == {"r1": 3}


def test_a_search_that_is_cut_short_says_so_and_others_go_on():
    world = World([[8] * 30])
    # 5 + 4 never share a node, which no count of free GPUs shows.
    hard = [pods(20, 5, name="a"), pods(22, 4, name="b")]
    assert world.submit("hard", *hard) is None
    refusal = world.refusal("hard")
    assert "cut short" in refusal.message() and not refusal.never
    assert world.submit("next", pods(1))


def test_racks_with_one_name_in_two_blocks_are_two_racks():
    world = World([[[8]], [[8]]])
    assert world.submit("job", pods(2, required="rack")) is None
    assert world.refusal("job").never


def test_a_node_without_a_level_is_left_out_and_named():
    world = World([[8]])
    world.put(node("stray"))
    assert world.submit("job", pods(2)) is None
    assert "1 node without the label rack" in world.refusal("job").message()
    assert any("stray" in warning and "rack" in warning for warning in world.engine.warnings())


def test_nodes_of_unknown_place_are_not_one_domain():
    world = World([[8]])
    world.put(*(node(name, labels={"rack": "no-imds-data"}) for name in ("x", "y")))
    assert world.submit("job", pods(2, required="rack")) is None
    assert "x and y" in world.engine.warnings()[0]


def test_a_relabelled_node_moves_with_its_charges():
    world = World([[8, 8], [8]])
    world.run("a", ["r0-n0"])
    world.put(node("r0-n0", labels={"rack": "r1"}))
    assert world.submit("b", pods(2, required="rack")) is None
    world.finish("a")
    assert sorted(world.nodes("b")) == ["r0-n0", "r1-n0"]


@pytest.mark.parametrize(
    "fields", [{"ready": False}, {"cordoned": True}, {"taints": (Taint("bad"),)}, {"pods": 0}]
)
def test_a_node_that_kubernetes_would_refuse_is_not_used_until_it_recovers(fields):
    world = World([[8]])
    world.put(node("r0-n0", labels={"rack": "r0"}, **fields))
    assert world.submit("job", pods(1)) is None
    world.put(node("r0-n0", labels={"rack": "r0"}))
    world.step()
    assert world.nodes("job") == ["r0-n0"]


def test_selectors_affinity_and_the_flavors_tolerations_pick_the_node():
    world = World([[8]])
    world.put(Flavor("gpu", tolerations=(Toleration("gpu", "Exists"),), topology="fabric"))
    for name, generation in (("a", "2"), ("b", "4"), ("c", "5")):
        labels = {"rack": "r0", "pool": "x", "generation": generation}
        world.put(node(name, labels=labels, taints=(Taint("gpu"),)))
    term = NodeTerm(
        (Requirement("generation", "Gt", ("3",)),), (Requirement("metadata.name", "NotIn", ("b",)),)
    )
    where = NodeFilter(FrozenMap(pool="x"), (term,))
    assert world.submit("job", replace(pods(1), nodes=where)) == ["c"]


def test_flavors_and_topologies_share_one_ledger():
    world = World([[8]])
    world.put(Flavor("plain"))
    world.queue("other", {"plain": 64})
    assert world.submit("a", pods(1), queue="other") == ["r0-n0"]
    assert world.submit("b", pods(1)) is None


def test_a_later_flavor_is_used_when_the_first_has_quota_but_no_shape():
    world = World([[8, 0], [8, 8]])
    world.put(*(Flavor(name, FrozenMap(rack=name), topology="fabric") for name in ("r0", "r1")))
    world.queue("q", {"r0": 64, "r1": 64})
    assert racks(world.submit("job", pods(2, required="rack"))) == {"r1": 2}


def test_each_resource_group_gives_its_own_flavor():
    world = World([[8]])
    world.put(Flavor("cores"))
    groups = (
        ResourceGroup(("cpu",), ("cores",), (Quota("cores", "cpu", 4000),)),
        ResourceGroup((GPU,), ("gpu",), (Quota("gpu", GPU, 8),)),
    )
    world.put(ClusterQueue("q", groups, Selector()))
    world.submit("job", pods(1, 2, cpu=3000, required="rack"))
    assert world.engine.admission("job").quota.pod_sets[0].flavors == {"cpu": "cores", GPU: "gpu"}
    world.submit("next", pods(1, 2, cpu=3000))
    assert "3 cpu of flavor cores" in world.refusal("next").message()


def test_a_job_without_annotations_leaves_topology_flavors_to_others():
    world = World([[8]])
    world.put(Flavor("plain"))
    world.queue("q", {"gpu": 8, "plain": 8})
    world.submit("job", pods(1))
    assert world.engine.admission("job").quota.pod_sets[0].flavors == {GPU: "plain"}


def test_a_pod_is_charged_until_it_has_gone():
    world = World([[8, 8]])
    [first] = world.submit("a", pods(1))
    pod = BoundPod("ns/a-0", first, resources(8), "a")
    world.put(pod)
    world.put(replace(pod, state=PodState.LEAVING))
    world.finish("a")
    assert world.submit("b", pods(1)) != [first]
    assert world.submit("c", pods(1)) is None
    assert "ns/a-0" in world.refusal("c").message()
    world.engine.remove(pod)
    world.step()
    assert world.nodes("c") == [first]


def test_a_promise_covers_the_gangs_own_pods():
    world = World([[8]])
    world.submit("a", pods(1, 4))
    world.put(BoundPod("ns/a-0", "r0-n0", resources(4), "a"))
    assert world.submit("b", pods(1, 4)) == ["r0-n0"]


@pytest.mark.parametrize("where", [{}, {"required": "rack"}, {"required": HOSTNAME}])
def test_verification_pods_give_way_after_free_nodes_are_used(where):
    world = World([[8, 8]])
    checker = BoundPod("ns/check", "r0-n0", resources(8), verification=True)
    world.put(checker)
    assert world.submit("a", pods(1, **where)) == ["r0-n1"]
    world.add("b", pods(1, **where))
    [admit] = world.step()
    assert admit.verification_pods == world.engine.release_blockers("b").evict == ("ns/check",)
    world.put(replace(checker, state=PodState.LEAVING))
    assert world.engine.release_blockers("b").leaving == ("ns/check",)
    world.engine.remove(checker)
    assert world.engine.release_blockers("b").clear


def test_a_promised_node_that_a_stranger_fills_is_lost():
    world = World([[8, 8]])
    world.submit("job", pods(2))
    world.put(BoundPod("ns/stranger", "r0-n1", resources(1)))
    assert world.engine.release_blockers("job").lost == ("r0-n1",)


def test_recreating_the_topology_forgets_no_admission():
    world = World([[[8]]])
    world.submit("a", pods(1))
    world.engine.remove(Topology("fabric", ()))
    world.put(Topology("fabric", ("rack", HOSTNAME)))
    assert world.submit("b", pods(1)) is None
    world.finish("a")
    assert world.nodes("b")


def test_a_node_that_is_deleted_and_comes_back_is_still_booked():
    world = World([[8]])
    world.submit("a", pods(1))
    gone = world.engine.node("r0-n0")
    world.engine.remove(gone)
    world.step()
    world.put(gone)
    assert world.submit("b", pods(1)) is None


def test_heartbeats_cause_no_work_and_an_ending_pod_wakes_the_job():
    world = World([[0]])
    assert world.submit("job", pods(1)) is None
    version = world.engine.version
    for _ in range(100):
        world.put(node("r0-n0", labels={"rack": "r0"}))
        assert world.step(1) == []
    assert world.engine.version == version
    world.engine.remove(BoundPod("other/r0-n0", "r0-n0", resources(8)))
    assert len(world.step()) == 1


def test_a_stream_of_small_jobs_all_finish():
    world, started = World([[8, 8]]), {}
    for tick in range(200):
        if tick < 60:
            world.add(f"j{tick}", pods(1 + tick * 5 % 8, 1, required=HOSTNAME))
        for name, at in started.items():
            if at == tick - 2:
                world.engine.remove_gang(name)
        started |= {admit.gang.name: tick for admit in world.step(15)}
    assert len(started) == 60 and not world.engine.waiting()


@pytest.mark.parametrize(
    ("change", "named"),
    [
        (lambda w: w.add("job", pods(1), queue="absent"), "LocalQueue absent"),
        (lambda w: w.engine.remove(ClusterQueue("q")), "ClusterQueue q"),
        (lambda w: w.engine.remove(Flavor("gpu")), "ResourceFlavor gpu"),
        (lambda w: w.engine.remove(Topology("fabric", ())), "Topology fabric"),
        (lambda w: w.add("job", pods(1, required="row")), "no level row"),
        (lambda w: w.put(ClusterQueue("q", quotas({"gpu": 8}))), "namespaceSelector"),
        (lambda w: w.put(Flavor("gpu", taints=(Taint("spot"),))), "taint spot"),
        (lambda w: w.add("job", replace(pods(1), requests=FrozenMap(fpga=1))), "quota for fpga"),
    ],
)
def test_what_is_missing_is_named(change, named):
    world = World([[8]])
    world.add("job", pods(1))
    change(world)
    assert world.step() == []
    assert named in world.refusal("job").message()


def test_size_rules_give_large_jobs_a_default_shape():
    rule = SizeRule(min_gpus=32, slices=Slice("rack", 4))
    world = World([[8] * 3, [8] * 5, [8] * 4], size_rules=(rule,))
    assert racks(world.submit("big", pods(8))) == {"r1": 4, "r2": 4}
    assert world.submit("next", pods(4)) is None
    assert world.submit("small", pods(3))


def test_slices_take_the_place_of_a_size_rules_default_level():
    rules = (SizeRule(min_gpus=8, required="rack"), SizeRule(min_gpus=32, slices=Slice("rack", 2)))
    world = World([[8] * 3] * 4 + [[8]], size_rules=rules)
    assert racks(world.submit("by-rule", pods(4))) == {"r0": 2, "r1": 2}
    assert racks(world.submit("own", pods(6, slices=[("rack", 3)]))) == {"r2": 3, "r3": 3}
    assert world.submit("small", pods(3)) is None
    assert "set by sizeRules" in world.refusal("small").message()
    assert world.submit("asked", pods(3, required="rack")) is None
    assert "sizeRules" not in world.refusal("asked").message()


def test_a_size_rule_makes_a_job_wait_rather_than_cross_a_level():
    world = World([[8, 0], [8, 0]], size_rules=(SizeRule(16, "q", never_cross="rack"),))
    world.queue("free")
    assert world.submit("job", pods(2, preferred="rack")) is None
    assert world.submit("other", pods(2, preferred="rack"), queue="free")


def test_a_preferred_job_waits_a_set_time_for_its_best_shape():
    world = World([[8, 8], [8, 8]], size_rules=(SizeRule(wait_for_preferred=300),))
    world.run("a", ["r0-n0", "r1-n0"])
    assert world.submit("job", pods(2, preferred="rack")) is None
    assert world.engine.next_wake() == 300
    world.step(300)
    assert len(racks(world.nodes("job"))) == 2
