"""Two teams on a cluster where much is wrong: each job's state, and what a researcher is told."""

from datetime import datetime

import pytest
from playwright.sync_api import expect
from serving import dashboard, get
from teams import (
    MARK,
    RIVAL,
    assert_rival_is_hidden,
    job,
    past_job,
    rival_job,
    shared_queue,
    within,
    write_history,
)

from closeknit.apis import keys
from closeknit.dashboard.masking import Mask
from closeknit.engine import Engine
from closeknit.sandbox import objects
from closeknit.sandbox.objects import GPU, RACK

NOW, EARLIER = "2026-03-01T12:00:00Z", "2026-03-01T10:00:00Z"
USER = "arn:aws:iam::1:user/ann"
RDMA = "rdma/ib"
# A node's monitor names the pod that met the error, in words of its own.
XID = f"Xid 79 (pid 7); pod {MARK}-trainer-0 in {RIVAL} hit it"
OLD_FAILURE = f"Node r09-n01 failed: condition GpuMemWatch is True (a (b); {MARK}-old). It ended."


def on(rack, **options):
    return {"node_selector": {RACK: f"r{rack:02}"}, **options}


def pod(name, node, namespace, gpus="4", **metadata):
    spec = {"nodeName": node, "containers": [{"resources": {"limits": {GPU: gpus}}}]}
    meta = {"name": name, "namespace": namespace, **metadata}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": meta, "spec": spec}


def annotated(obj, key, value):
    obj["metadata"].setdefault("annotations", {})[key] = value
    return obj


def running(made, *nodes):
    name, namespace = made["metadata"]["name"], made["metadata"]["namespace"]
    owners = [{"apiVersion": "batch/v1", "kind": "Job", "name": name}]
    return [made, *(pod(f"{name}-{n}", n, namespace, ownerReferences=owners) for n in nodes)]


def admitted(name, node, *conditions, **own):
    """A Workload with one pod on that node."""
    place = {"domainCount": 1, "podCounts": {"universal": 1}}
    place["valuesPerLevel"] = [{"universal": node}]
    topology = {"levels": ["kubernetes.io/hostname"], "slices": [place]}
    share = {"name": "main", "flavors": {GPU: objects.FLAVOR}, "topologyAssignment": topology}
    reserved = {"type": "QuotaReserved", "status": "True", "lastTransitionTime": EARLIER}
    status = {"admission": {"clusterQueue": "team", "podSetAssignments": [share]}}
    status |= {"conditions": [reserved, *conditions], "closeknit": own}
    pod_set = {"name": "main", "count": 1, "template": job(name, 1)["spec"]["template"]}
    spec = {"queueName": "team", "podSets": [pod_set]}
    return objects.kueue("Workload", name, spec=spec, status=status)


def cluster():
    """Each rack has one node, and one story."""
    nodes = objects.racks(range(1, 11), 1)
    for node in nodes[1:3]:
        node["status"]["conditions"] += [{"type": "GpuMemWatch", "status": "True", "message": XID}]
    queues = shared_queue(400)
    group = next(q for q in queues if q["kind"] == "ClusterQueue")["spec"]["resourceGroups"][0]
    group["coveredResources"].append(RDMA)
    group["flavors"][0]["resources"].append({"name": RDMA, "nominalQuota": 8})
    unready = {"type": "PodsReady", "status": "False", "reason": "WaitForRecovery"}
    unready["message"] = "A pod is starting again."
    evicted = {"at": EARLIER, "cause": "NodeFailures", "message": OLD_FAILURE}
    strict = objects.queue("strict", 4, queueingStrategy="StrictFIFO")
    local = objects.kueue("LocalQueue", "strict", spec={"clusterQueue": "strict"})
    odd = within(RIVAL, admitted(f"{MARK}-odd", "r08-n01"))
    return [
        *nodes,
        *queues,
        *strict,
        within(RIVAL, local),
        objects.policy(users={"limits": [{"maxGPUs": 4, "user": USER}]}),
        *running(job("victim", 1, **on(1)), "r01-n01"),
        rival_job("urgent", 1, **on(1, priority_class="high")),
        *running(job("unqueued", 1, queue="absent"), "r02-n01"),
        *running(job("broken", 1, **on(3)), "r03-n01"),
        admitted("restarting", "r04-n01", unready, lastEviction=evicted),
        *running(job("short", 2, required=None), "r05-n01"),
        *running(annotated(rival_job("shared-user", 1), keys.SUBMITTER, USER), "r06-n01"),
        annotated(job("limited", 1), keys.SUBMITTER, USER),
        pod(f"{MARK}-leaving", "r07-n01", RIVAL, deletionTimestamp=NOW),
        annotated(odd, keys.GANG, f"PodGroup/the {MARK} (run: 2)"),
        *running(rival_job("holder", 1, queue="strict"), "r09-n01"),
        rival_job("head", 1, queue="strict"),
        job("behind", 1, queue="strict"),
        *running(rival_job("target", 1), "r10-n01"),
    ]


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    folder, now = tmp_path_factory.mktemp("troubles"), datetime.fromisoformat(NOW).timestamp()
    failed = past_job("default/failed", USER, "team", (4, now - 90, now - 60, now - 9, OLD_FAILURE))
    database = write_history(folder / "history.db", now, failed)
    with dashboard(folder / "a.json", cluster(), f"--now={NOW}", f"--database={database}") as at:
        yield at


def test_each_kind_of_trouble_replaces_the_word_running(url, page):
    for name, state, told in (
        ("victim", "Eviction due", f"Displaced by {RIVAL}/{MARK}-urgent"),
        ("unqueued", "Node faulty", "Node r02-n01 is faulty. closeknit leaves the job where it"),
        ("broken", "Eviction due", "Node r03-n01 failed"),
        ("restarting", "Recovering", "A pod is starting again."),
        ("short", "Pods missing", "The job has no node for 1 rank."),
    ):
        page.goto(f"{url}#/job/{name}")
        expect(page.locator(".verdict")).to_contain_text(told)
        expect(page.locator(".verdict .badge")).to_have_text(state)
        assert page.inner_text(".verdict").count("Displaced") == (name == "victim")
    jobs = get(url, "overview")[1]["jobs"]
    assert not [each for each in jobs if MARK in each["ref"] and "trouble" in each]


def test_a_researchers_tiles_count_only_their_own_jobs(url, page):
    page.set_extra_http_headers({"Closeknit-Namespace": "default"})
    page.set_viewport_size({"width": 390, "height": 700})
    page.goto(url)
    expect(page.locator(".tile", has_text="Your running jobs")).to_contain_text("on 5 nodes")
    shape = page.get_by_text("4 GPUs in one node").bounding_box()
    assert shape["height"] < 30 and shape["x"] + shape["width"] <= 390


def test_no_story_names_the_other_team_to_a_researcher(url):
    shape = {"queue": "default/team", "pods": 1, "gpus": 4}
    shapes = [shape | {"selector": f"{RACK}=r{rack:02}"} for rack in (2, 7, 8)]
    shapes.append(shape | {"selector": f"{RACK}=r10", "priority": 1000})
    operators, researchers = assert_rival_is_hidden(url, shapes)
    for name in ("urgent", "trainer", "old", "shared-user", "leaving", "head", "target"):
        assert f"{MARK}-{name}" in operators
    for kept in (
        "Node r02-n01 is faulty: condition GpuMemWatch is True.",
        "Node r03-n01 failed: condition GpuMemWatch is True.",
        "Node r09-n01 failed: condition GpuMemWatch is True. It ended.",
        "Another team's job belongs to the same user",
        "In the way in b2/r08: another team's job.",
        "It evicts another team's job",
        # These have the form of a job's name, and are not one.
        f"allows {USER} 4 GPUs",
        f"'user': '{USER}'",
        f"'resource': '{RDMA}'",
    ):
        assert kept in researchers


@pytest.mark.parametrize(
    ("text", "masked"),
    [
        ("It evicts a/x, b/y.z and lab/mine.", "It evicts 2 jobs of other teams and lab/mine."),
        ("Done. lab2/x has 4 nvidia.com/gpu.", "Done. Another team's job has 4 nvidia.com/gpu."),
        ("Pod my-lab/x-0 on n1 has 9 GB/s.", "Another team's pod on n1 has 9 GB/s."),
        ("It failed: condition A is True (x (y) z", "It failed: condition A is True"),
        ("As PodDisruptionBudget a/x says", "As another team's PodDisruptionBudget says"),
        (
            "It keeps other pods' podAntiAffinity to job=x by rack.",
            "It keeps other pods' podAntiAffinity by rack.",
        ),
    ],
)
def test_sentences_lose_only_other_teams_names(text, masked):
    assert Mask("lab", Engine()).text(text) == masked
