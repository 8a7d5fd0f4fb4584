"""Jobs that change size: partial admission, growth, and shrinking for a preemptor."""

import pytest
from rehearsal import Rehearsal, manifest, template

from closeknit.apis import keys, kinds
from closeknit.apis.codec import decode, encode
from closeknit.controller.lifecycle.transitions import has_stopped
from closeknit.controller.state.record import Phase
from closeknit.convert.workloads.warnings import job_warnings
from closeknit.convert.workloads.workloads import why_invalid
from closeknit.jobs import adapter_for, suspend
from closeknit.jobs.batch import INDEX
from closeknit.jobs.reapply import as_admitted
from closeknit.sandbox import objects
from closeknit.views.plan import plan_text

ELASTIC = {keys.ELASTIC: "true"}
URGENT = objects.kueue("WorkloadPriorityClass", "urgent", value=100)
PREEMPTS = {"preemption": {"withinClusterQueue": "LowerPriority"}}
RACK = objects.RACK
RAY_INDEXES = ("ray.io/worker-group-replica-index", "ray.io/replica-host-index")


def job(name, pods, annotations=None, least=None, queue="q", **options):
    made = objects.job(name, pods, queue=queue, **options)
    made["spec"]["suspend"] = True
    notes = {keys.STATE: keys.QUEUED, **(annotations or {})}
    made["metadata"]["annotations"] = notes | ({keys.MIN_PARALLELISM: str(least)} if least else {})
    return made


def ray_spec(replicas, least=0, **group):
    workers = {"groupName": "gpu", "replicas": replicas, "minReplicas": least, **group}
    return {
        "enableInTreeAutoscaling": True,
        "autoscalerOptions": {"resources": {}},
        "headGroupSpec": {"template": {"spec": template(0)["spec"]}},
        "workerGroupSpecs": [workers | {"template": {"spec": template()["spec"]}}],
    }


def ray(name, replicas, least=0, **group):
    spec = ray_spec(replicas, least, **group)
    made = manifest("ray.io/v1", "RayCluster", name, suspend=True, **spec)
    made["metadata"]["annotations"] |= ELASTIC
    return made


class Sized(Rehearsal):
    """With stand-ins for the Job controller and for KubeRay, and jobs that can be stopped."""

    def _run_operators(self):
        for kind in (kinds.JOB, kinds.RAY_CLUSTER):
            for name in self.names(kind):
                owner = self.get(kind, name)
                wanted = {} if owner["spec"].get("suspend") else dict(self._pods_of(owner))
                own = {each for each in self.names(kinds.POD) if each.startswith(f"{name}-")}
                for each in own - wanted.keys():
                    self.delete(kinds.POD, each)
                for each in (each for each in wanted if each not in own):
                    self.make_pod(each, *wanted[each], owner=owner)

    def _pods_of(self, owner):
        name, spec = owner["metadata"]["name"], owner["spec"]
        for index in range(spec.get("parallelism", 1)) if "template" in spec else ():
            yield f"{name}-{index}", (spec["template"], {INDEX: str(index)})
        if "headGroupSpec" in spec:
            yield f"{name}-head", (spec["headGroupSpec"]["template"], {"ray.io/node-type": "head"})
        for group in spec.get("workerGroupSpecs", ()):
            labels = {"ray.io/node-type": "worker", "ray.io/group": group["groupName"]}
            hosts = group.get("numOfHosts", 1)
            for index in range(group.get("replicas", 0) * hosts):
                place = dict(zip(RAY_INDEXES, map(str, divmod(index, hosts)), strict=True))
                yield f"{name}-{index}", (group["template"], labels | place)

    def _reconcile(self, record):
        if record.job and record.phase is Phase.PENDING:
            if not record.suspended:
                self.put(suspend.queued(record.job))
            elif suspend.is_injected(record.job) and has_stopped(record, self.controller.now):
                self.put(suspend.as_submitted(record.job))
        super()._reconcile(record)

    def pods(self, name):
        return {pod: at for pod, at in self.running().items() if pod.startswith(f"{name}-")}

    def racks(self, name):
        """The rack of each running pod, in the order of their indexes."""
        pods = sorted(self.pods(name).items(), key=lambda each: (len(each[0]), each[0]))
        return [self.get(kinds.NODE, node)["metadata"]["labels"][RACK] for _, (node, _) in pods]

    def scale(self, name, count):
        if (kinds.JOB, name) in self.store:
            return self.edit(kinds.JOB, name, parallelism=count, completions=count)
        (group,) = self.get(kinds.RAY_CLUSTER, name)["spec"]["workerGroupSpecs"]
        return self.edit(kinds.RAY_CLUSTER, name, workerGroupSpecs=[group | {"replicas": count}])

    def remove(self, name):
        self.delete(kinds.JOB, name)
        for pod in [each for each in self.names(kinds.POD) if each.startswith(f"{name}-")]:
            self.delete(kinds.POD, pod)
        self.rest()

    def size(self, name):
        spec = self.read(kinds.JOB, name).spec
        return spec.parallelism, spec.completions

    def entry(self, name):
        return next(each for each in self.plan().workloads if each.name == name)


@pytest.mark.parametrize(
    ("quota", "options", "size"),
    [
        (32, {}, 7),
        (20, {}, 5),
        (32, {"required": RACK}, 4),
        (20, {"slices": (RACK, 2)}, 4),
        (4, {}, 0),
    ],
)
def test_a_job_starts_with_as_many_pods_as_fit(quota, options, size):
    cluster = Sized(quota=quota)
    cluster.apply(job("train", 7, least=2, **options))
    before = cluster.running()
    assert len(before) == size
    assert cluster.size("train") == (size or 7, 7)
    assert cluster.gpus_charged() == 4 * size
    (asked,) = cluster.controller.record("train").desired_workload.spec.pod_sets
    assert (asked.count, asked.min_count) == (7, 2)
    cluster.restart()
    assert cluster.running() == before
    if not size:
        assert cluster.why("train").refusal.need == 8


def test_a_requeued_job_has_its_own_size_again():
    cluster = Sized(URGENT, **PREEMPTS)
    cluster.apply(job("first", 5))
    cluster.apply(job("train", 6, {keys.EQUAL_COMPLETIONS: "true"}, least=2))
    assert cluster.size("train") == (3, 3)
    assert "3 of the 6 pods" in cluster.entry("train").message
    cluster.remove("first")
    assert len(cluster.running()) == 3
    cluster.restart()
    cluster.apply(job("big", 8, priority_class="urgent"))
    assert cluster.size("train") == (6, 6)
    cluster.remove("big")
    assert len(cluster.pods("train")) == 6


def test_a_job_that_runs_in_part_is_not_grown_by_being_marked_elastic():
    cluster = Sized()
    cluster.apply(job("first", 5))
    cluster.apply(job("train", 6, least=2))
    before, marked = cluster.pods("train"), cluster.get(kinds.JOB, "train")
    marked["metadata"]["annotations"] |= ELASTIC
    cluster.apply(marked)
    cluster.remove("first")
    assert (cluster.running(), cluster.gpus_charged()) == (before, 12)


def test_a_job_preempts_for_the_largest_size_that_it_can_have():
    cluster = Sized(URGENT, **PREEMPTS)
    cluster.apply(job("peer", 2, priority_class="urgent"), job("low", 4))
    cluster.apply(job("train", 8, least=1, priority_class="urgent"))
    assert [len(cluster.pods(name)) for name in ("peer", "low", "train")] == [2, 0, 6]


@pytest.mark.parametrize(("second", "counts"), [(None, [2, 3, 1]), (1, None)])
def test_only_one_pod_set_of_a_workload_may_give_up_pods(second, counts):
    cluster = Sized(quota=24)
    sets = [("a", 6, 2), ("b", 3, second), ("c", 1, None)]
    sets = [{"name": n, "count": c, "minCount": m, "template": template()} for n, c, m in sets]
    cluster.apply(objects.kueue("Workload", "bare", spec={"queueName": "q", "podSets": sets}))
    admission = cluster.controller.record("bare").admission
    assert (admission and [each.count for each in admission.quota.pod_sets]) == counts
    warnings = job_warnings(cluster.read(kinds.WORKLOAD, "bare"), cluster.controller.sync.catalog)
    assert any("minCount has no effect" in each for each in warnings) == (counts is None)


def test_applying_the_manifest_again_leaves_the_admitted_size():
    cluster = Sized(quota=12)
    cluster.apply(job("train", 6, least=2))
    running, applied = cluster.read(kinds.JOB, "train"), cluster.get(kinds.JOB, "train")
    applied["spec"]["parallelism"] = 6
    applied = decode(kinds.JOB, applied)
    assert as_admitted(running, applied, "kubectl-client-side-apply").spec.parallelism == 3
    assert as_admitted(running, applied, "kubectl-edit").spec.parallelism == 6


def test_a_job_that_kueue_admitted_in_part_remembers_its_size():
    small = decode(kinds.JOB, job("train", 3, least=2))
    noted = suspend.added_since(small, {}, {keys.MAIN: 6})
    assert (
        suspend.as_submitted(suspend.annotated(small, keys.INJECTED, noted)).spec.parallelism == 6
    )


@pytest.mark.parametrize(
    ("notes", "complaint"),
    [
        ({keys.MIN_PARALLELISM: "0"}, "above zero"),
        ({keys.MIN_PARALLELISM: "5"}, "at most spec.parallelism"),
        ({keys.EQUAL_COMPLETIONS: "yes"}, "not a boolean"),
    ],
)
def test_bad_sizes_are_refused(notes, complaint):
    catalog = Sized().controller.sync.catalog
    assert complaint in why_invalid(decode(kinds.JOB, job("train", 4, notes)), catalog)


def test_size_annotations_that_do_nothing_are_named():
    catalog = Sized().controller.sync.catalog
    cluster = ray("ray", 1)
    cluster["metadata"]["annotations"] = {keys.MIN_PARALLELISM: "1", keys.ELASTIC: "yes"}
    cluster = decode(kinds.RAY_CLUSTER, cluster)
    assert len(job_warnings(cluster, catalog)) == 2
    assert keys.ELASTIC in why_invalid(cluster, catalog)
    assert job_warnings(decode(kinds.JOB, job("train", 4, ELASTIC, least=2)), catalog) == []


def test_an_elastic_job_grows_inside_its_rack_and_shrinks():
    cluster = Sized()
    cluster.apply(job("train", 2, ELASTIC, required=RACK))
    cluster.apply(job("other", 1))
    first = cluster.pods("train")
    assert cluster.racks("other") == cluster.racks("train")[:1]
    cluster.scale("train", 5)
    assert len(cluster.pods("train")) == 3
    entry = cluster.entry("train")
    assert (entry.state, entry.reason) == ("running", "TopologyPlacementFailed")
    assert "2 more pods wait" in entry.message
    assert "default/other" in [each.name for each in cluster.why("train").blockers]
    cluster.rest(7200)
    cluster.restart()
    cluster.remove("other")
    assert cluster.racks("train") == cluster.racks("train")[:1] * 4
    assert first.items() <= cluster.running().items()
    cluster.scale("train", 1)
    assert cluster.gpus_charged() == 4
    cluster.scale("train", 0)
    assert cluster.gpus_charged() == 0
    cluster.restart()
    cluster.scale("train", 3)
    assert len(cluster.running()) == 3
    assert cluster.stopped == []


def test_a_finished_workload_of_an_earlier_size_does_not_take_the_job():
    cluster = Sized()
    cluster.apply(job("train", 2, ELASTIC))
    (name,) = cluster.names(kinds.WORKLOAD)
    old = cluster.get(kinds.WORKLOAD, name)
    old["metadata"]["name"] = "an-earlier-slice"
    ending = {"type": "Finished", "status": "True", "reason": "WorkloadSliceReplaced"}
    old["status"] = {"conditions": [ending]}
    cluster.store[kinds.WORKLOAD, "an-earlier-slice"] = old
    cluster.restart()
    assert cluster.names(kinds.WORKLOAD) == [name]
    assert cluster.gpus_charged() == 8


@pytest.mark.parametrize("topology", [False, True])
def test_an_elastic_job_that_kueue_admitted_grows_without_a_restart(topology):
    cluster = Sized(quota=12)
    cluster.apply(job("train", 2, ELASTIC))
    (name,) = cluster.names(kinds.WORKLOAD)
    gates = [keys.ELASTIC, *[keys.TOPOLOGY_GATE] * topology]
    theirs, workload = cluster.store[kinds.JOB, "train"], cluster.store[kinds.WORKLOAD, name]
    theirs["metadata"]["annotations"] = ELASTIC
    theirs["spec"]["template"]["spec"]["schedulingGates"] = [{"name": each} for each in gates]
    theirs["spec"]["template"]["metadata"]["annotations"][keys.SLICE_NAME] = name
    del workload["status"]["closeknit"]
    first = cluster.running()
    cluster.restart()
    cluster.scale("train", 5)
    assert first.items() <= cluster.running().items()
    assert (len(cluster.running()), cluster.gpus_charged()) == (3, 12)
    pods = [cluster.read(kinds.POD, each) for each in cluster.running()]
    assert not any(pod.spec.scheduling_gates for pod in pods)


def test_a_job_that_is_not_elastic_is_queued_again_when_it_grows():
    cluster = Sized()
    cluster.apply(job("train", 2))
    first = cluster.running()
    cluster.scale("train", 3)
    assert len(cluster.running()) == 3
    assert first.items().isdisjoint(cluster.running().items())


def test_growth_goes_beside_the_running_ranks_and_stops_at_the_quota():
    cluster = Sized(quota=28)
    cluster.apply(job("three", 3, required=RACK))
    cluster.apply(job("train", 2, ELASTIC, preferred=RACK))
    cluster.scale("train", 3)
    assert len(set(cluster.racks("train"))) == 1
    cluster.scale("train", 6)
    assert len(cluster.pods("train")) == 4
    assert cluster.entry("train").reason == "WaitingForQuota"


def test_growth_fills_a_short_slice_and_then_adds_whole_ones():
    cluster = Sized()
    cluster.apply(job("other", 1), job("train", 3, ELASTIC, slices=(RACK, 2)))
    cluster.scale("train", 8)
    assert len(cluster.pods("train")) == 3
    cluster.apply(job("third", 1))
    cluster.remove("other")
    racks = cluster.racks("train")
    assert len(racks) == 6
    assert racks[::2] == racks[1::2]


def test_on_a_quota_only_flavor_growth_needs_only_quota():
    flavor = objects.kueue("ResourceFlavor", objects.FLAVOR, spec={"nodeLabels": objects.POOL})
    flavor["metadata"]["annotations"] = {keys.PLACEMENT: keys.QUOTA_ONLY}
    cluster = Sized(flavor, nodes=0, quota=12)
    cluster.apply(job("train", 1, ELASTIC))
    first = cluster.running()
    cluster.scale("train", 5)
    cluster.restart()
    assert (len(cluster.running()), cluster.gpus_charged()) == (3, 12)
    assert first.items() <= cluster.running().items()


def test_growth_whose_pods_never_run_stops_nothing():
    cluster = Sized()
    cluster.apply(job("train", 2, ELASTIC))
    first = cluster.running()
    cluster.stuck.add("train-2")
    cluster.scale("train", 3)
    cluster.rest(7200)
    assert cluster.running() == first


@pytest.mark.parametrize(("priority", "grown"), [(None, 4), ("urgent", 8)])
def test_growth_has_the_place_in_line_of_a_new_job(priority, grown):
    cluster = Sized(URGENT)
    cluster.apply(job("train", 4, ELASTIC, priority_class=priority), job("first", 4))
    cluster.apply(job("second", 4))
    cluster.scale("train", 8)
    cluster.remove("first")
    assert len(cluster.pods("train")) == grown


def test_growth_does_not_pass_the_head_of_a_strict_queue():
    cluster = Sized(queueingStrategy="StrictFIFO")
    cluster.apply(job("train", 2, ELASTIC))
    cluster.apply(job("big", 8))
    cluster.scale("train", 3)
    assert len(cluster.running()) == 2
    assert "default/big" in cluster.why("train").message
    cluster.remove("big")
    assert len(cluster.running()) == 3


def test_growth_preempts_where_the_queue_may():
    cluster = Sized(URGENT, **PREEMPTS)
    cluster.apply(job("train", 4, ELASTIC, priority_class="urgent"), job("low", 4))
    cluster.scale("train", 6)
    assert (len(cluster.pods("train")), len(cluster.pods("low"))) == (6, 0)


def test_a_preemptor_takes_only_the_ranks_that_it_needs():
    cluster = Sized(URGENT, **PREEMPTS)
    cluster.apply(job("rigid", 2), job("train", 6, ELASTIC, least=2))
    before = cluster.running()
    inventory = cluster.inventory()
    urgent = job("urgent", 2, priority_class="urgent")
    inventory.add(decode(kinds.JOB, urgent), "urgent.yaml")
    plan = cluster.plan(inventory)
    assert "Shrunk by 2 pods, to 4, for default/urgent" in " ".join(plan_text(plan).split())
    planned = {each.name: each for each in plan.workloads}
    assert (planned["urgent"].evicts, planned["urgent"].shrinks) == ((), ("default/train",))
    cluster.apply(urgent)
    assert sorted(cluster.stopped) == ["train-4", "train-5"]
    assert len(before.items() & cluster.running().items()) == 6
    assert len(cluster.pods("urgent")) == 2
    cluster.restart()
    cluster.remove("urgent")
    assert len(cluster.pods("train")) == 6
    assert len(cluster.stopped) == 2


def test_an_elastic_job_is_evicted_where_its_minimum_is_in_the_way():
    cluster = Sized(URGENT, **PREEMPTS)
    cluster.apply(job("train", 8, ELASTIC, least=4))
    cluster.apply(job("urgent", 5, priority_class="urgent"))
    assert (len(cluster.pods("train")), len(cluster.pods("urgent"))) == (0, 5)


def test_a_job_that_could_not_grow_again_is_not_shrunk():
    cluster = Sized(URGENT, **PREEMPTS)
    cluster.apply(job("train", 8, ELASTIC, least=2))
    check = objects.kueue("AdmissionCheck", "budget", spec={"controllerName": "example.com/budget"})
    check["status"] = {"conditions": [{"type": "Active", "status": "True"}]}
    cluster.apply(check)
    strategy = {"admissionChecks": [{"name": "budget"}]}
    cluster.edit(kinds.CLUSTER_QUEUE, "q", admissionChecksStrategy=strategy)
    cluster.apply(job("urgent", 2, priority_class="urgent"))
    assert cluster.controller.record("urgent").is_reserved
    assert cluster.controller.record("train").status.closeknit.last_eviction


def test_a_lower_priority_job_is_evicted_before_a_higher_one_is_shrunk():
    middle = objects.kueue("WorkloadPriorityClass", "middle", value=10)
    cluster = Sized(URGENT, middle, **PREEMPTS)
    cluster.apply(job("low", 2), job("train", 6, ELASTIC, priority_class="middle"))
    cluster.apply(job("urgent", 2, priority_class="urgent"))
    assert (len(cluster.pods("train")), len(cluster.pods("low"))) == (6, 0)


@pytest.mark.parametrize("fair", [False, True])
def test_borrowed_quota_is_reclaimed_by_shrinking(fair):
    rules = {"cohortName": "all", "preemption": {"reclaimWithinCohort": "Any"}}
    policy = objects.policy(fairSharing={"enabled": fair})
    cluster = Sized(*objects.queue("owner", 16, **rules), policy, quota=16, **rules)
    cluster.apply(job("train", 8, ELASTIC))
    cluster.apply(job("claim", 3, queue="owner"))
    assert (len(cluster.pods("train")), len(cluster.pods("claim"))) == (5, 3)
    assert len(cluster.stopped) == 3


def test_a_ray_cluster_grows_from_no_workers_by_whole_replicas():
    cluster = Sized(URGENT, quota=28, **PREEMPTS)
    cluster.apply(ray("ray", 0, numOfHosts=2))
    head = cluster.running()
    cluster.scale("ray", 4)
    assert len(cluster.running()) == 1 + 6
    cluster.restart()
    cluster.apply(job("urgent", 2, priority_class="urgent"))
    assert len(cluster.pods("ray")) == 1 + 4
    assert head.items() <= cluster.running().items()


def test_ray_workers_that_had_to_wait_start_when_room_comes():
    cluster = Sized()
    cluster.apply(job("other", 4), ray("ray", 1))
    cluster.scale("ray", 6)
    assert len(cluster.pods("ray")) == 1 + 4
    cluster.remove("other")
    assert len(cluster.pods("ray")) == 1 + 6
    assert cluster.stopped == []


def test_an_evicted_ray_cluster_does_not_wait_for_all_that_its_autoscaler_asked():
    cluster = Sized(URGENT, **PREEMPTS)
    cluster.apply(ray("ray", 2, least=2))
    cluster.scale("ray", 20)
    cluster.apply(job("urgent", 8, priority_class="urgent"))
    assert cluster.pods("ray") == {}
    cluster.remove("urgent")
    assert len(cluster.pods("ray")) == 1 + 8


def test_a_ray_job_has_the_size_of_its_cluster_and_is_charged_the_sidecar():
    spec = ray_spec(1)
    del spec["autoscalerOptions"]
    owner = decode(kinds.RAY_JOB, manifest("ray.io/v1", "RayJob", "ray", rayClusterSpec=spec))
    owner, child = suspend.annotated(owner, keys.ELASTIC, "true"), ray("ray-x", 3)
    adapter, child = adapter_for(owner), decode(kinds.RAY_CLUSTER, child)
    head, workers = adapter.pod_sets(adapter.resolved(owner, [child], {}))
    assert workers.count == 3
    assert head.template.spec.containers[-1].resources.requests == {
        "cpu": "500m",
        "memory": "512Mi",
    }
    assert adapter.pod_sets(adapter.resolved(suspend.queued(owner), [child], {}))[1].count == 1
    resumed = encode(suspend.resumed(owner, "ray", {}))["spec"]["rayClusterSpec"]
    assert len(resumed["headGroupSpec"]["template"]["spec"]["containers"]) == 1
