"""Volcano's Job and PodGroup under `plan`, `check` and `snapshot`."""

import json
import random
from copy import deepcopy
from itertools import product

import pytest
from hall import CLUSTER, EXAMPLES, QUEUE, RACKS, REQUIRED
from volcano_controller import (
    GROUP_NAME,
    hard,
    member,
    partitions,
    task,
    template,
    volcano_group,
    volcano_job,
)

from closeknit.apis import kinds
from closeknit.jobs.membership import Group
from closeknit.sandbox import objects

SPINE, LEAF, TIERS = "example.com/spine", "example.com/leaf", "closeknit.dev/tiers"
OPTED_IN = {
    "apiVersion": "v1",
    "kind": "Namespace",
    "metadata": {"name": "default", "labels": {"closeknit.dev/volcano": "true"}},
}


def topology(*levels, name="kinds", tiers=None):
    levels = [{"nodeLabel": each} for each in (*levels, "kubernetes.io/hostname")]
    made = objects.kueue("Topology", name, spec={"levels": levels})
    made["metadata"]["annotations"] = {TIERS: json.dumps(tiers)} if tiers else {}
    return made


def fabric(*spines):
    """Spines of leaves, each given by its number of nodes, which are named `s0-l1-n2`."""
    nodes = [
        objects.node(
            f"s{s}-l{leaf}-n{n}",
            labels={"example.com/pool": "kinds", SPINE: f"s{s}", LEAF: f"l{leaf}"},
            gpus=8,
        )
        for s, leaves in enumerate(spines)
        for leaf, count in enumerate(leaves)
        for n in range(count)
    ]
    return [*nodes, topology(SPINE, LEAF)]


@pytest.fixture
def plan(ask, saved):
    def answer(*manifests):
        found = ask("plan", CLUSTER, saved(*manifests))
        return {each["name"]: each for each in found["workloads"]}, "\n".join(found["warnings"])

    return answer


def nodes(entry, pod_set=""):
    ranked = sorted(entry["pods"], key=lambda pod: (pod["podSet"], pod["rank"]))
    return [pod["node"] for pod in ranked if pod["podSet"].startswith(pod_set)]


def domains(names, depth):
    return {tuple(name.split("-")[:depth]) for name in names}


@pytest.mark.parametrize(("file", "kind"), [("job", "Job"), ("podgroup", "PodGroup")])
def test_each_example_takes_one_rack_and_survives_a_snapshot(ask, run, tmp_path, file, kind):
    files = CLUSTER, EXAMPLES.parent / "volcano" / f"{file}.yaml"
    planned = ask("plan", *files)
    (entry,) = planned["workloads"]
    assert (entry["kind"], sorted(nodes(entry)), planned["warnings"]) == (kind, RACKS[0], [])
    (tmp_path / "snapshot.json").write_text(run("snapshot", *files)[1])
    assert ask("plan", tmp_path / "snapshot.json")["workloads"] == [entry]


@pytest.mark.parametrize(
    ("asked", "pods", "state", "leaves"),
    [
        (hard(1), 3, "admitted", 1),
        (hard(1), 4, "pending", 0),
        (hard("leaf"), 4, "pending", 0),
        (hard(SPINE), 5, "admitted", 2),
        (hard(2), 6, "pending", 0),
        (hard(3), 6, "admitted", 3),
        ({"mode": "soft", "highestTierAllowed": 1}, 3, "admitted", 1),
        ({"mode": "soft", "highestTierName": "unknown"}, 6, "admitted", 3),
        ({"mode": "hard"}, 6, "admitted", 3),
    ],
)
def test_a_tier_binds_all_tasks_together(plan, asked, pods, state, leaves):
    job = volcano_job("j", task("chief", 2), task("worker", pods - 2), networkTopology=asked)
    entry = plan(fabric([2, 3], [2, 2]), job)[0]["j"]
    assert (entry["state"], len(domains(nodes(entry), 2))) == (state, leaves)


def test_partitions_fit_exactly_when_some_spine_has_leaves_for_them(plan):
    chance, states = random.Random(1), set()
    for _ in range(25):
        spines = [[chance.randint(1, 4) for _ in range(3)] for _ in range(2)]
        shapes = {"a": (chance.randint(1, 2), 2), "b": (1, chance.randint(1, 4))}
        tasks = (
            task(name, n * size, **partitions(n, size, 1)) for name, (n, size) in shapes.items()
        )
        entry = plan(fabric(*spines), volcano_job("j", *tasks, networkTopology=hard(2)))[0]["j"]
        sizes = [size for n, size in shapes.values() for _ in range(n)]
        fits = any(
            all(
                sum(s for s, at in zip(sizes, choice, strict=True) if at == i) <= room
                for i, room in enumerate(leaves)
            )
            for leaves in spines
            for choice in product(range(3), repeat=len(sizes))
        )
        assert (entry["state"] == "admitted") == fits, (spines, shapes)
        states.add(entry["state"])
        assert len(domains(nodes(entry), 1)) == fits
        for name, (n, size) in shapes.items() if fits else ():
            own = nodes(entry, name)
            assert all(len(domains(own[i * size : (i + 1) * size], 2)) == 1 for i in range(n))
    assert states == {"admitted", "pending"}


@pytest.mark.parametrize(
    ("tasks", "least", "first", "further"),
    [
        ([task("a", 1), task("b", 3)], 0, "abbb", []),
        ([task("a", 2, minAvailable=1), task("b", 2, minAvailable=1)], 3, "aab", ["j-b-1"]),
        ([task("a", 1, dependsOn={"name": ["b"]}), task("b", 2)], 2, "bb", ["j-a-0"]),
        ([task("a", 4, **partitions(2, 2, 1))], 1, "aa", ["j-a-1"]),
        ([task("", 2)], 0, "dd", []),
    ],
)
def test_the_minimum_starts_first_and_the_rest_join_its_domain(plan, tasks, least, first, further):
    entries, _ = plan(volcano_job("j", *tasks, minAvailable=least, networkTopology=hard(1)))
    assert "".join(sorted(pod["podSet"][0] for pod in entries["j"]["pods"])) == first
    assert sorted(entries) == ["j", *further]
    placed = [name for each in entries.values() for name in nodes(each)]
    assert (len(placed), len(domains(placed, 1))) == (sum(t["replicas"] for t in tasks), 1)


def test_pods_beyond_the_minimum_never_start_without_it_or_outside_its_domain(plan):
    entries, _ = plan(volcano_job("j", task("a", 6), minAvailable=5, networkTopology=hard(1)))
    assert {each["state"] for each in entries.values()} == {"pending"}
    entries, _ = plan(volcano_job("j", task("a", 5), minAvailable=3, networkTopology=hard(1)))
    assert [len(nodes(each)) for each in entries.values()] == [3, 1, 0]


def test_nothing_is_taken_from_volcano_unless_it_opts_in(plan):
    job = volcano_job("j", task("a", 1), label=None, queue="kinds")
    grouped = [volcano_group(minMember=2, queue="kinds"), *(member(n, label=None) for n in "pq")]
    default = objects.kueue("LocalQueue", "default", spec={"clusterQueue": "kinds"})
    entries, warnings = plan(job, grouped, default)
    assert not entries and "left to Volcano's scheduler" in warnings and "opted in" in warnings
    entries, warnings = plan(job, grouped, OPTED_IN)
    assert ({n: len(nodes(e)) for n, e in entries.items()}, warnings) == ({"j": 1, "group": 2}, "")
    job["metadata"] |= {"uid": "1", "generation": 1, "labels": {QUEUE: "kinds"}}
    entries, warnings = plan(job, OPTED_IN)
    assert not entries and "created before it opted in" in warnings


def test_a_replacement_needs_no_new_gang_beside_pods_that_volcano_started(plan):
    running = [member(name, label=None) for name in "pq"]
    for each, node in zip(running, RACKS[0], strict=False):
        each["metadata"]["uid"], each["spec"]["nodeName"] = node, node
    entries, _ = plan(OPTED_IN, volcano_group(minMember=3), running, member("r"))
    assert (entries["group"]["state"], len(nodes(entries["group"]))) == ("admitted", 1)


@pytest.mark.parametrize("least", [1, 2])
def test_an_evicted_gang_returns_to_the_domain_where_a_further_pod_still_runs(plan, least):
    further = member("further")
    further["metadata"]["labels"]["closeknit.dev/gang"] = Group(
        kinds.VOLCANO_POD_GROUP, "default", "group", "further"
    ).uid
    further["spec"]["nodeName"] = "k2-n1"
    tighter = objects.job("filler", 3, queue="kinds", gpus=8, node_selector={objects.RACK: "k1"})
    group = volcano_group(minMember=least, networkTopology=hard(1))
    entries, _ = plan(tighter, group, further, member("again"))
    assert domains(nodes(entries["group" if least == 2 else "again"]), 1) == {("k2",)}


def test_a_queued_pod_stays_alone_when_volcano_gives_it_a_pod_group_afterwards(plan):
    pod = member("p", group="podgroup-1")
    pod["metadata"]["uid"], pod["spec"]["nodeName"] = "1", "k1-n1"
    entries, _ = plan(pod, volcano_group("podgroup-1", minMember=1))
    assert [(each["kind"], each["state"]) for each in entries.values()] == [("Pod", "running")]


def test_kinds_that_share_a_name_are_kept_apart(ask, saved):
    both = volcano_job("j", task("a", 1)), objects.job("j", 2, queue="kinds", gpus=8)
    entries = ask("plan", CLUSTER, saved(*both))["workloads"]
    assert sorted(len(nodes(each)) for each in entries) == [1, 2]


PAIRS = {"name": "pair", "subGroupSize": 2, "matchLabelKeys": ["pair"], "networkTopology": hard(1)}


def test_sub_groups_are_slices_and_further_ones_go_whole(plan):
    pods = [member(f"m{i}", pair="abcd"[i % 4]) for i in range(8)]
    group = volcano_group(minMember=3, subGroupPolicy=[PAIRS])
    entries, _ = plan(fabric([3, 3, 1, 3]), group, pods)
    found = {name: nodes(each) for name, each in entries.items()}
    assert {n: len(own) for n, own in found.items()} == {
        "group": 4,
        "group-pair-c": 2,
        "group-pair-d": 0,
    }
    pairs = found["group"][:2], found["group"][2:], found["group-pair-c"]
    assert [len(domains(each, 2)) for each in pairs] == [1, 1, 1]


@pytest.mark.parametrize(
    ("spec", "last_gpus", "state", "words"),
    [
        ({"minMember": 5}, 8, "pending", "4 of its 5 pods"),
        ({"minTaskMember": {"chief": 1}}, 8, "pending", "0 of the 1 pod of its task chief"),
        ({"subGroupPolicy": [PAIRS | {"minSubGroups": 3}]}, 8, "pending", "2 of the 3 sub-groups"),
        ({"minMember": 4, "subGroupPolicy": [PAIRS]}, 4, "invalid", "sub-group pair-b differ"),
    ],
)
def test_a_pod_group_says_what_it_lacks(plan, spec, last_gpus, state, words):
    pods = [member(f"m{i}", pair="ab"[i // 2], gpus=last_gpus if i == 3 else 8) for i in range(4)]
    entries, _ = plan(volcano_group(**spec), pods)
    assert entries["group"]["state"] == state and words in entries["group"]["message"]
    assert not any(map(nodes, entries.values()))


@pytest.mark.parametrize(
    ("tasks", "spec", "words"),
    [
        ([task("a", 1)], {"minAvailable": 2}, "spec.minAvailable is more than"),
        ([task("a", 1), task("a", 1)], {}, "spec.tasks[1].name"),
        ([task("a", 1, dependsOn={"name": ["b"]})], {}, "no task named b"),
        ([task("a", 1)], {"networkTopology": hard(1) | hard("rack")}, "keep one"),
        ([task("a", 1)], {"networkTopology": hard("row")}, "which no Topology has"),
        ([task("a", 2, **partitions(1, 2, 0))], {}, "tier 0, which no Topology has"),
        ([task("a", 1, template={"spec": {}})], {}, "spec.tasks[0].template.spec.containers"),
        (
            [task("a", 1, template=template(annotations={REQUIRED: objects.RACK}))],
            {"networkTopology": hard(1)},
            "Keep only one",
        ),
    ],
)
def test_a_job_that_cannot_be_honoured_never_starts(plan, tasks, spec, words):
    entry = plan(volcano_job("j", *tasks, **spec))[0]["j"]
    assert not entry["pods"] and words in entry["message"]


def test_the_annotation_settles_what_a_tier_means(plan, run, saved):
    job = volcano_job("j", task("a", 4), networkTopology=hard(1))
    other = topology("example.com/row", name="other")
    assert "a different level" in plan(fabric([2, 2]), other, job)[0]["j"]["message"]
    declared = topology(SPINE, LEAF, tiers=[{"tier": 1, "level": SPINE}])
    assert plan(fabric([2, 2]), other, declared, job)[0]["j"]["state"] == "admitted"
    status, _, error = run("plan", saved(topology(LEAF, tiers=[{"tier": 1, "level": SPINE}])))
    assert status == 2 and f"Topology kinds: {TIERS}" in error


def test_check_names_each_field_that_has_no_effect(run, saved, tmp_path):
    soft = {"mode": "soft", "highestTierAllowed": 1}
    sliced = task("a", 2, topologyPolicy="restricted", **partitions(1, 2, 1, networkTopology=soft))
    job = volcano_job("j", sliced, queue="other", runningEstimate="1h", networkTopology=soft)
    job["metadata"]["annotations"] = {"volcano.sh/preemptable": "true"}
    group = volcano_group(minResources={"cpu": 1}, networkTopology={"mode": "hard"})
    pod = deepcopy(member("p"))
    pod["metadata"]["annotations"] = {GROUP_NAME: "group", "volcano.sh/task-priority": "1"}
    files = CLUSTER, saved(job, group, pod)
    (tmp_path / "snapshot.json").write_text(run("snapshot", *files)[1])
    for inputs in (files, [tmp_path / "snapshot.json"]):
        problems = json.loads(run("check", *inputs, "-o", "json")[1])["problems"]
        messages = (each["message"] for each in problems if each["code"] == "not-honoured")
        assert sorted(text.partition(" has no effect")[0] for text in messages) == [
            "Job default/j: spec.networkTopology.highestTierAllowed",
            "Job default/j: spec.queue",
            "Job default/j: spec.runningEstimate",
            "Job default/j: spec.tasks[0].partitionPolicy.networkTopology",
            "Job default/j: spec.tasks[0].topologyPolicy",
            "Job default/j: volcano.sh/preemptable",
            "Pod default/p: volcano.sh/task-priority",
            "PodGroup default/group: spec.minResources",
            "PodGroup default/group: spec.networkTopology.mode: hard",
        ]
