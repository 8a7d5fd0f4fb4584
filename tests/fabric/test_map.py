import pytest

from closeknit.engine import Engine
from closeknit.fabric.mapping import Map
from closeknit.model import FrozenMap, Node, Policy, Topology
from closeknit.model.health import NodeCondition, Spares
from closeknit.sandbox.objects import GPU, RACK, fabric, job, node, policy, queue, racks
from closeknit.views.map import Style, print_map

NOW = "2026-03-01T12:00:00Z"


def running(name, node_name, gpus=4):
    """A Job with its one pod."""
    owner = {"apiVersion": "batch/v1", "kind": "Job", "name": name}
    spec = {"nodeName": node_name, "containers": [{"resources": {"limits": {GPU: gpus}}}]}
    metadata = {"name": f"{name}-0", "ownerReferences": [owner]}
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}
    return [job(name, queue="q", gpus=gpus), pod]


@pytest.fixture
def hall():
    """Racks of 5 nodes: one idle, one with a small job, one with two jobs, one half broken."""
    nodes = racks([1, 2, 3, 4], nodes=5)
    nodes[15]["spec"] = {"unschedulable": True}
    nodes[16]["status"]["conditions"][0]["status"] = "False"
    jobs = [("a", "r02-n01", 1), ("b", "r02-n02", 2), ("c", "r03-n01", 4), ("d", "r04-n05", 4)]
    return [*nodes, *fabric(), *queue("q", 80), *(o for each in jobs for o in running(*each))]


def test_stranded_gpus_are_those_that_jobs_keep_from_making_a_slot(ask, saved, hall):
    (found,) = ask("map", saved(hall))["halls"]
    on_nodes, in_racks, _ = found["slots"]
    assert (on_nodes["gpus"], on_nodes["count"], on_nodes["stranded"]) == (4, 14, 5)
    assert in_racks == {
        "level": RACK,
        "gpus": 16,
        "count": 2,
        "stranded": 17,
        "leftOver": 12,
        "strandedBy": [{"name": "default/a", "gpus": 17}, {"name": "default/b", "gpus": 17}],
        "room": [{"path": ["b1", "r01"], "count": 1}, {"path": ["b1", "r03"], "count": 1}],
    }
    for slots in found["slots"]:
        parts = slots["count"] * slots["gpus"] + slots["stranded"] + slots["leftOver"]
        assert parts == found["root"]["free"] == 61


def test_as_many_jobs_start_as_there_are_slots(ask, saved, hall):
    slots = ask("map", saved(hall), "--gpus", 8)["halls"][0]["slots"][0]
    jobs = [job(f"j{number}", 2, queue="q", required=RACK) for number in range(9)]
    states = [entry["state"] for entry in ask("plan", saved(hall, jobs))["workloads"]]
    assert (slots["level"], slots["count"]) == (RACK, states.count("admitted")) == (RACK, 6)


def test_the_domains_that_have_room_are_named(run, ask, saved, hall):
    out = " ".join(run("map", saved(hall), "--gpus", 16)[1].split())
    assert "The room is in b1/r01 and b1/r03." in out
    # A job of 6 GPUs takes two whole nodes, so three idle nodes hold only one.
    in_racks = ask("map", saved(hall), "--gpus", 6)["halls"][0]["slots"][0]
    counts = {each["path"][-1]: each["count"] for each in in_racks["room"]}
    assert counts == {"r01": 2, "r02": 1, "r03": 2, "r04": 1}


def test_it_reads_without_colour(run, saved, hall):
    out = run("map", saved(hall))[1]
    for row in ("r01 ..... 20 free", "r02 dc... 17 free", "r03 A.... 16 free", "r04 xx..B  8 free"):
        assert row in out
    assert "room for 2 jobs that each need 16 GPUs in one rack." in out
    assert "17 more free GPUs are stranded: such a job cannot use them because of default/a" in out
    assert "1 node is cordoned: r04-n01" in out
    assert "r02 aa..." in run("map", saved(hall), "--by", "queue")[1]
    assert "r02 ##..." in run("map", saved(hall), "-n", "team")[1]


def test_holds_and_windows_are_not_free(run, saved):
    window = {"name": "w", "nodeLabels": {RACK: "r02"}, "start": NOW, "end": "2026-03-02T00:00:00Z"}
    base = [*racks([1, 2], nodes=3), *fabric(), *queue("q", 80), *running("a", "r01-n01")]
    rules = policy(maintenance=[window], reservation={"after": "0s"})
    held = saved(base, rules, job("big", 3, queue="q", required=RACK))
    out = run("map", held, "--planned", "--now", NOW)[1]
    assert "r01 A~~  0 free" in out
    assert "r02 %%%  0 free" in out
    assert "3 nodes are held for default/big" in out


def test_spare_and_unwell_nodes_are_not_free(capsys):
    engine = Engine()
    engine.put(Topology("hall", (RACK,)))
    engine.put(Policy(spares=Spares(RACK, 1)))
    for name, wrong in {"a": "CloseknitFaulty", "b": "CloseknitSuspect", "c": "", "d": ""}.items():
        conditions = (NodeCondition(wrong, "True", 0),) if wrong else ()
        labels = FrozenMap({RACK: "r9" if wrong else "r10"})
        engine.put(Node(name, labels, FrozenMap({GPU: 4}), conditions=conditions))
    print_map(Map(engine.cluster_map(0), (), ()), Style(False, None, None, zoomed=False))
    out = capsys.readouterr().out
    assert "r9  !?  0 free\n  r10 ._  4 free" in out
    assert "1 node is faulty (condition CloseknitFaulty is True): a" in out


def test_one_domain_is_listed_node_by_node(run, saved, hall):
    rows = [line.split() for line in run("map", saved(hall), "--domain", "r02")[1].splitlines()]
    assert ["r02-n02", "4", "2", "default/b", "(2)", "ready"] in rows
    status, _, err = run("map", saved(hall), "--domain", "r9")
    assert status == 2
    assert "b1/r01" in err


def test_two_thousand_nodes_fit_one_tall_screen(run, saved, monkeypatch):
    monkeypatch.setenv("COLUMNS", "120")
    lines = run("map", saved(racks(range(1, 129), racks_per_block=16), fabric()))[1].splitlines()
    assert sum(line.count("." * 18) for line in lines) == 128
    assert len(lines) < 55
    assert max(map(len, lines)) <= 120


def test_a_dump_alone_is_drawn_by_its_providers_labels_and_names_stay_text(run, saved):
    key = "cloud.google.com/gce-topology-block"
    out = run("map", saved(node("a", {key: "[red]\x1b[2J"}), node("b")))[1]
    assert "[red]\\x1b[2J .  4 free" in out
    assert "outside any Topology has 1 node" in out
