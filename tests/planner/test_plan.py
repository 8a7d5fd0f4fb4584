import random

import pytest
from scenery import (
    EARLIER,
    NOW,
    PREEMPTS,
    admitted,
    edit,
    hall,
    nodes_of,
    owned_by,
    pod,
    running,
    workload,
)

import closeknit
from closeknit.sandbox.objects import GPU, RACK, job, kueue, node, policy, queue

RACK_1 = ["r01-n01", "r01-n02"]
DEFRAGMENTS = policy(defragmentation={"enabled": True})


def test_an_entry_keeps_to_the_json_contract(plan):
    found = plan(hall(1), job("train", 2, queue="q", required=RACK))
    expected = {
        "namespace": "default",
        "name": "train",
        "kind": "Job",
        "state": "admitted",
        "pods": [
            {"podSet": "main", "rank": rank, "node": name} for rank, name in enumerate(RACK_1)
        ],
        "evicts": [],
        "reason": None,
        "message": "It starts on 2 nodes in rack b1/r01.",
    }
    assert expected.items() <= found["train"].items()
    assert found["train"]["spans"][RACK] == 1
    assert found["warnings"] == ""


def test_submissions_go_by_priority_then_age_then_file_order(plan):
    jobs = [
        job("z-first-in-file", queue="q"),
        job("a-second-in-file", queue="q"),
        edit(job("old", queue="q"), metadata__creationTimestamp=EARLIER),
        job("urgent", queue="q", priority_class="high"),
    ]
    order = ["urgent", "old", "z-first-in-file"]
    for room in (1, 2, 3):
        found = plan(hall(1, room), jobs)
        assert {name for name in (j["metadata"]["name"] for j in jobs) if found[name]["pods"]} == {
            *order[:room]
        }


def test_shuffled_objects_give_the_same_plan(plan):
    objects = [
        *hall(3, 3, **PREEMPTS),
        *running("a", ["r01-n01"]),
        *running("b", ["r02-n02", "r02-n03"]),
        admitted("c", ["r03-n01"]),
        pod("other", "r03-n02"),
        job("big", 3, queue="q", required=RACK, priority_class="high"),
        job("huge", 4, queue="q", required=RACK),
    ]
    first = plan(objects)
    assert first["big"]["evicts"] == ["default/a"]
    for seed in range(5):
        assert plan(random.Random(seed).sample(objects, len(objects))) == first


@pytest.mark.parametrize(
    "there",
    [
        running("old", RACK_1),
        [
            job("old", 2, queue="q"),
            *(pod(name, name, metadata__labels={"job-name": "old"}) for name in RACK_1),
        ],
        [job("old", 2, queue="q"), admitted("w", RACK_1, **owned_by("old"))],
        [*running("old", RACK_1), admitted("w", RACK_1, **owned_by("old"))],
        [admitted("w", RACK_1, **owned_by("old")), *running("old", RACK_1)[1:]],
        [admitted("old", RACK_1)],
        [admitted("old", ["r01", "r01"], RACK)],
        [
            admitted("w", RACK_1, **owned_by("old", "JobSet", "jobset.x-k8s.io/v1alpha2")),
            edit(job("part", 2, queue="q"), **owned_by("old", "JobSet")),
            *running("part", RACK_1)[1:],
        ],
    ],
    ids=["pods", "labels", "workload", "all", "no job", "bare", "by rack", "unknown kind"],
)
def test_a_running_job_is_charged_exactly_once(plan, there):
    found = plan(hall(2, 3, quota=16), there, *(job(name, 2, queue="q") for name in ("a", "b")))
    assert set(found) == {"old", "a", "b", "warnings"}
    assert (found["old"]["state"], nodes_of(found["old"])) == ("running", RACK_1)
    assert found["a"]["state"] == "admitted"
    assert not set(nodes_of(found["a"])) & set(RACK_1)
    assert found["b"]["reason"] == "WaitingForQuota"
    assert plan(hall(2, 3), there, job("rest", 4, queue="q"))["rest"]["state"] == "admitted"


def test_pods_alone_are_charged_to_the_flavor_of_their_nodes(plan):
    objects = hall(1, quota=4)
    spare = kueue("ResourceFlavor", "spare", spec={"nodeLabels": {"pool": "spare"}})
    flavors = next(o for o in objects if o["kind"] == "ClusterQueue")["spec"]["resourceGroups"]
    flavors[0]["flavors"].insert(
        0, {"name": "spare", "resources": [{"name": GPU, "nominalQuota": 4}]}
    )
    assert plan(objects, spare, running("old", RACK_1[:1]))["old"]["flavors"] == ["gb200"]


def test_a_hostname_label_need_not_be_the_nodes_name(plan):
    objects = hall(1)
    objects[0]["metadata"]["labels"]["kubernetes.io/hostname"] = "alias"
    assert nodes_of(plan(objects, admitted("old", ["alias"]))["old"]) == ["r01-n01"]


def test_a_finished_job_holds_only_its_unfinished_pods(plan):
    done, first, second = running("done", RACK_1)
    done["status"] = {"conditions": [{"type": "Complete", "status": "True"}]}
    first["status"]["phase"] = "Succeeded"
    record = admitted("w", RACK_1, **owned_by("done"))
    new = [job(name, queue="q") for name in ("a", "b")]
    found = plan(hall(1, quota=8), done, first, second, record, new)
    assert "done" not in found
    assert nodes_of(found["a"]) == ["r01-n01"]
    assert "default/done-1" in found["b"]["message"]


def test_a_partly_done_job_asks_for_what_is_left(plan):
    resumed = edit(job("resumed", 4, queue="q"), status={"succeeded": 3})
    assert len(plan(hall(1), resumed)["resumed"]["pods"]) == 1


def test_victims_are_told_truthfully(plan):
    found = plan(
        hall(**PREEMPTS),
        running("a", ["r01-n01"]),
        edit(admitted("b", ["r02-n01"]), spec__priority=50),
        job("big", 2, queue="q", required=RACK, priority_class="high"),
    )
    assert found["big"]["evicts"] == ["default/a"]
    (victim,) = found["big"]["victims"]
    assert (victim["lostGPUHours"], victim["restartsAtOnce"]) == (8, True)
    assert [found["a"][key] for key in ("state", "reason", "pods")] == ["pending", "Preempted", []]
    assert "default/big" in found["a"]["message"]
    assert "can start again on 1 node in rack b1/r02" in found["a"]["message"]
    assert found["b"]["state"] == "running"


def test_a_victim_with_nowhere_to_go_says_so(plan):
    urgent = job("big", 2, queue="q", priority_class="high")
    found = plan(hall(1, **PREEMPTS), running("a", RACK_1), urgent)
    assert found["big"]["victims"][0]["restartsAtOnce"] is False
    assert "cannot start again at once" in found["a"]["message"]


def test_a_preemption_under_way_is_not_planned_again(plan):
    preemptor = admitted("big", RACK_1, spec__priority=100)
    eviction = {"at": NOW, "cause": "InClusterQueue"}
    intent = {
        "admission": preemptor.pop("status")["admission"],
        "at": NOW,
        "victims": [{"workload": "default/a", "eviction": eviction}],
    }
    preemptor["status"] = {"closeknit": {"intent": intent}}
    found = plan(hall(1, **PREEMPTS), admitted("a", RACK_1), preemptor)
    assert (found["big"]["state"], found["big"]["evicts"]) == ("running", [])
    assert found["a"]["state"] == "pending"


def test_verification_pods_give_way_but_free_nodes_go_first(plan):
    check = pod("check", "r01-n01", spec__priority=-1)
    assert plan(hall(1), check, job("one", queue="q"))["one"]["evicts"] == []
    assert plan(hall(1), check, job("two", 2, queue="q"))["two"]["evicts"] == ["default/check"]


def test_the_default_queue_takes_unlabelled_jobs_but_not_verification_or_earlier_ones(plan):
    default = kueue("LocalQueue", "default", spec={"clusterQueue": "q"})
    idle = {
        "apiVersion": "scheduling.k8s.io/v1",
        "kind": "PriorityClass",
        "metadata": {"name": "idle"},
        "value": -1,
    }
    check = edit(job("check"), spec__template__spec__priorityClassName="idle")
    earlier = running("earlier", ["r01-n01"], None)
    earlier[0]["metadata"]["generation"] = 1
    found = plan(hall(), default, idle, job("plain"), check, earlier)
    assert "earlier" not in found
    assert (found["plain"]["state"], found["plain"]["queue"]) == ("admitted", "default")
    assert "check" not in found


def fragmented(*more):
    """Two racks, each with one of another queue's jobs; and a job that needs a whole rack."""
    return [
        *hall(),
        *queue("lab", 1000),
        *running("a", ["r01-n01"], "lab"),
        *running("b", ["r02-n01"], "lab"),
        job("big", 2, queue="q", required=RACK, priority_class="high"),
        *more,
    ]


@pytest.mark.parametrize(
    ("spec", "status", "victim"),
    [
        ({"minAvailable": 1}, {}, "b"),
        ({"minAvailable": "100%"}, {}, "b"),
        ({"maxUnavailable": 1}, {}, "a"),
        ({"maxUnavailable": 1}, {"disruptionsAllowed": 0}, "b"),
    ],
)
def test_disruption_budgets_count_with_or_without_a_status(plan, spec, status, victim):
    budget = {
        "apiVersion": "policy/v1",
        "kind": "PodDisruptionBudget",
        "metadata": {"name": "keep"},
        "spec": {"selector": {"matchLabels": {"job-name": "a"}}, **spec},
        "status": status,
    }
    assert plan(fragmented(DEFRAGMENTS, budget))["big"]["evicts"] == [f"default/{victim}"]


@pytest.mark.parametrize(
    ("waiter", "state", "words"),
    [
        (job("j", queue="nowhere"), "pending", "nowhere"),
        (job("j", queue="q", priority_class="gold"), "pending", "gold does not exist"),
        (job("j", queue="q", required="example.com/row"), "pending", "example.com/row"),
        (job("j", 0, queue="q"), "pending", "no pods"),
        (workload("j", spec__active=False), "pending", "spec.active"),
        (job("j", 3, queue="q", slices=(RACK, 4)), "invalid", "more than its 3 pods"),
        (job("j", queue="q", required=RACK, preferred=RACK), "invalid", "keep only one"),
    ],
)
def test_one_jobs_trouble_is_named_while_others_go_on(plan, waiter, state, words):
    found = plan(hall(), waiter, job("fine", queue="q"))
    assert (found["j"]["state"], found["j"]["pods"]) == (state, [])
    assert words in found["j"]["message"]
    assert found["fine"]["state"] == "admitted"


def test_a_queue_with_admission_checks_admits_nothing(plan):
    checked = hall(admissionChecksStrategy={"admissionChecks": [{"name": "provision"}]})
    found = plan(checked, job("j", queue="q"))
    assert found["j"]["state"] == "pending"
    assert "provision" in found["j"]["message"]


def template(**spec):
    return edit(job("j", queue="q"), spec__template__spec=spec)


@pytest.mark.parametrize(
    ("resources", "state", "words"),
    [
        ({"limits": {GPU: "500m"}}, "invalid", f"limits[{GPU}]: it is 0.5; ask for a whole"),
        ({"requests": {GPU: 1.5}}, "invalid", f"requests[{GPU}]: it is 1.5; ask for a whole"),
        ({"requests": {GPU: 1}, "limits": {GPU: 2}}, "invalid", "limit is 2; make them equal"),
        ({"requests": {GPU: "2000m"}, "limits": {GPU: 2}}, "admitted", ""),
        ({"requests": {GPU: 2}}, "admitted", ""),
    ],
)
def test_gpus_that_an_api_server_would_refuse_are_invalid(plan, resources, state, words):
    found = plan(hall(), template(containers=[{"name": "main", "resources": resources}]))["j"]
    assert found["state"] == state and words in found["message"]


@pytest.mark.parametrize(
    ("extra", "words"),
    [
        (template(schedulerName="volcano"), "schedulerName volcano"),
        (template(volumes=[{"persistentVolumeClaim": {"claimName": "c"}}]), "was not found"),
        (template(runtimeClassName="kata"), "RuntimeClass kata"),
        (
            job("j", queue="q", pod_annotations={"kueue.x-k8s.io/podset-requird-topology": RACK}),
            "did you mean kueue.x-k8s.io/podset-required-topology?",
        ),
        (
            edit(
                job("j", queue="q"),
                metadata__annotations={"kueue.x-k8s.io/podset-required-topology": RACK},
            ),
            "make it an annotation of the pod template",
        ),
        (
            edit(job("j"), metadata__annotations={"kueue.x-k8s.io/queue-name": "q"}),
            "make it a label",
        ),
        (edit(job("j", queue="q"), spec__paralelism=2), "paralelism (did you mean parallelism?)"),
        (template(containers=[{"resources": {"limit": {GPU: 8}}}]), "did you mean limits?"),
        (template(containers=[{"limits": {GPU: 8}}]), "[0].limits (is it indented wrongly?)"),
        (template(containers=[{"resources": {GPU: 8}}]), f"resources.{GPU} (is it indented"),
        (template(resources={"limits": {GPU: 8}}), f"spec.resources.limits.{GPU} (is it indented"),
        (edit(job("j", queue="q"), spec__template__annotations={}), "template.annotations (is it"),
        (running("j", ["r01-n01"], priority_class="gold"), "gold does not exist"),
        (job("j"), "Job default/j: it is not queued"),
        (queue("other", 1, cohort="all"), "spec.cohort (did you mean cohortName?)"),
        (kueue("ClusterQueue", "shut"), "admits nobody"),
        (queue("q", 8), "ClusterQueue q and LocalQueue default/q: duplicate"),
        ({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "s"}}, "Secret (v1) s: skip"),
        (edit(node("dark"), status__conditions=[]), "Node dark: it is not used"),
        (node("unlabelled"), "unlabelled"),
    ],
)
def test_nothing_is_silently_ignored(plan, extra, words):
    assert words in plan(hall(), extra)["warnings"]


@pytest.mark.parametrize(
    ("bad", "words"),
    [
        (
            template(containers=[{"resources": {"requests": {"memory": "8 GB"}}}]),
            "Job default/j: spec.template.spec.containers[0].resources.requests[memory]: '8 GB'",
        ),
        (edit(node("x"), status__allocatable={"cpu": "-1"}), "Node x: status.allocatable[cpu]"),
        (pod("p", "r01-n01", "many"), "Pod default/p: spec.containers[0].resources.limits"),
        (queue("x", "lots"), "ClusterQueue x: spec.resourceGroups[0].flavors[0].resources[0].nom"),
        (queue("x", 1, queueingStrategy="LIFO"), "spec.queueingStrategy: 'LIFO' is not one of"),
        (
            edit(node("x"), metadata__labels={RACK: 7}),
            f"metadata.labels[{RACK}]: 7 is not a string",
        ),
        (policy(defragmentation={"enable": True}), "spec.defragmentation.enable (did you mean"),
        (policy(reservation={"after": "soon"}), "spec.reservation.after: 'soon' is not a duration"),
        (policy(spares={"level": RACK, "nodes": -1}), "spec.spares.nodes"),
        (policy(health={"conditions": [{"type": "A"}] * 2}), "spec.health.conditions[1].type"),
        (
            [kueue("Cohort", a, spec={"parentName": b}) for a, b in ("ab", "ba")],
            "Cohort b: spec.parentName: it makes a cycle: b -> a -> b",
        ),
        (edit(job("j"), apiVersion="batch/v9"), "apiVersion: batch/v9"),
        ({"apiVersion": "v1", "kind": "Node"}, "metadata.name is missing"),
    ],
)
def test_unusable_input_is_one_line_naming_file_object_and_field(run, saved, bad, words):
    path = saved(bad)
    status, out, err = run("plan", saved(hall()), path)
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert err.startswith(f"closeknit: {path}: ")
    assert words in err


def test_the_table_shows_domains_costs_and_reasons(run, saved):
    late = job("late[red]\x1b[2J", 3, queue="q", required=RACK)
    status, out, _ = run("plan", saved(fragmented(DEFRAGMENTS, late)), "--now", NOW)
    rows = [line.split() for line in out.splitlines()]
    assert status == 0
    assert ["default/big", "q", "8", "b1/r01", "2", "r01-n[01-02]"] in rows
    assert ["default/a", "4", "8.0", "default/big", "Defragmentation"] in [row[:5] for row in rows]
    assert "never fits" in out
    assert "late[red]\\x1b[2J" in out


def test_the_python_api_gives_what_the_commands_print(saved):
    path = saved(hall(), job("train", queue="q"))
    (entry,) = closeknit.plan(path).workloads
    assert (entry.state, entry.pods[0].node) == ("admitted", "r01-n01")
    assert closeknit.why("train", path).pods == entry.pods
    with pytest.raises(closeknit.InputError, match="No such file"):
        closeknit.plan(path.with_name("absent.yaml"))


def test_real_node_dumps_are_read(ask, shared):
    dumps = sorted((shared / "data" / "fabric").glob("nodes-*"))
    assert len(dumps) == 3
    for dump in dumps:
        planned = ask("plan", dump)
        assert planned["workloads"] == []
        short = [True] if "one-gpu-missing" in dump.name else []
        assert ["offers 7 of its 8 GPUs" in warning for warning in planned["warnings"]] == short


def test_no_swap_is_promised_to_a_job_whose_pods_are_not_gated(plan):
    objects = hall(1, 3)
    objects[0]["status"]["conditions"].append({"type": "CloseknitFaulty", "status": "True"})
    adopted = plan(objects, running("old", RACK_1))["old"]
    assert (adopted["reason"], adopted["swaps"]) == ("NodeFailures", [])
    gated = plan(objects, running("old", RACK_1), admitted("w", RACK_1, **owned_by("old")))["old"]
    assert [each["to"] for each in gated["swaps"]] == ["r01-n03"]


def test_a_running_job_that_serve_would_leave_alone_is_never_evicted(plan):
    objects = hall(1, 3)
    objects[0]["status"]["conditions"].append({"type": "CloseknitFaulty", "status": "True"})
    old = running("old", RACK_1, queue="missing")
    defragments = policy(defragmentation={"enabled": True, "after": "0s"})
    found = plan(objects, old, defragments, job("new", 2, queue="q", priority_class="high"))
    assert (found["old"]["state"], nodes_of(found["old"])) == ("running", RACK_1)
    assert found["new"]["state"] == "pending"
