"""The dashboard, the metrics and the log of a controller on the sandbox."""

import json
import re

import yaml
from monitoring import GRAFANA, ROOT, RULES, evaluate, panel_queries
from playwright.sync_api import expect
from prometheus_client.parser import text_string_to_metric_families
from serving import card

from closeknit.sandbox import objects
from closeknit.sandbox.client import STRATEGIC_PATCH
from closeknit.sandbox.objects import RACK

EVIDENCE = "Xid 48 <img src=x onerror=alert(1)>"
QUOTA = "cohort cluster_queue flavor resource"
KUEUE_LABELS = {
    "admission_attempts": "result",
    "admission_wait_time_seconds": "cluster_queue priority_class",
    "admitted_active_workloads": "cluster_queue",
    "admitted_workloads": "cluster_queue priority_class",
    "cluster_queue_nominal_quota": QUOTA,
    "cluster_queue_resource_usage": QUOTA,
    "cluster_queue_status": "cluster_queue status",
    "cluster_queue_weighted_share": "cluster_queue cohort",
    "evicted_workloads": "cluster_queue reason underlying_cause priority_class",
    "local_queue_pending_workloads": "name namespace status",
    "pending_workloads": "cluster_queue status",
    "preempted_workloads": "preempting_cluster_queue reason",
}


def build(sandbox, **policy):
    sandbox.create_all(objects.racks([1, 2], 3))
    policy = objects.policy(linkRates=[{"preset": "gb200-nvl72"}], **policy)
    high = objects.kueue("WorkloadPriorityClass", "high", value=100)
    preempts = {"withinClusterQueue": "LowerPriority"}
    team = objects.queue("team", 24, preemption=preempts, cohortName="lab")
    sandbox.apply(objects.fabric(), team, high, policy)


def submit(sandbox, name, pods, **options):
    sandbox.create(objects.job(name, pods, queue="team", required=RACK, **options))


def break_node(sandbox, node):
    condition = {"type": "GpuMemWatch", "status": "True", "message": EVIDENCE}
    patch = {"status": {"conditions": [condition]}}
    sandbox.patch("Node", node, patch, subresource="status", content_type=STRATEGIC_PATCH)


def test_pages_follow_a_job_that_is_admitted_and_a_node_that_fails(sandbox, serve, lax_page):
    page = lax_page
    build(sandbox)
    page.goto(serve.url)
    in_use = page.locator(".tile", has_text="GPUs in use")
    expect(in_use).to_contain_text("0 of 24")
    submit(sandbox, "train", 2)
    expect(in_use).to_contain_text("8 of 24")
    page.locator("canvas").press("ArrowDown")
    expect(page.locator(".tip")).to_contain_text("r01-n01\n4 \u00d7 default/train")

    card(page, "Latest decisions").get_by_role("link", name="default/train").click()
    expect(card(page, "Ranks").locator("tbody tr")).to_contain_text(["0r01-n01", "1r01-n02"])
    expect(page.locator(".tile", has_text="Slowest link")).to_contain_text("900 GB/s")
    expect(card(page, "History")).to_contain_text("Started")
    break_node(sandbox, "r01-n02")
    expect(card(page, "Ranks").locator("tbody tr")).to_contain_text(["0r01-n01", "1r01-n03"])
    expect(card(page, "History")).to_contain_text("Swapped")

    page.get_by_role("link", name="Health").click()
    expect(card(page, "Unwell nodes").locator("tbody tr")).to_contain_text([EVIDENCE])
    page.goto(f"{serve.url}#/what-if/pods=3&level={RACK}")
    expect(page.locator(".verdict")).to_contain_text("Can start now")
    submit(sandbox, "filler", 3)
    sandbox.wait_running("filler", 3)
    expect(page.locator(".verdict .badge")).to_have_text("Waiting")
    submit(sandbox, "late", 2)
    page.get_by_role("link", name="Queues").click()
    page.get_by_role("link", name="default/late").click()
    expect(card(page, "In the way")).to_contain_text("default/")

    page.get_by_role("link", name="What if").click()
    page.get_by_label("Pods", exact=True).fill("3")
    page.get_by_label("Priority").fill("100")
    page.keyboard.press("Enter")
    expect(card(page, "It would evict").locator("tbody tr")).to_contain_text(["default/filler"])
    assert len(sandbox.list("Workload")) == 3
    assert "Evicted" not in serve.process.output(500)

    serve.kill()
    expect(page.locator("#trouble")).to_contain_text("closeknit does not answer")
    serve.restart()
    page.get_by_role("link", name="Jobs").click()
    page.get_by_role("link", name="default/train").click()
    expect(card(page, "History")).to_contain_text("Swapped")
    expect(page.locator("#trouble")).to_be_hidden()

    # The job's rack has no node left to swap to.
    break_node(sandbox, "r01-n01")
    expect(page.locator(".verdict .badge")).to_have_text("Stalled")
    expect(page.locator(".verdict")).to_contain_text(re.compile("r01-n01 failed.* requeued at"))


def token_of(sandbox, name, kind):
    """An account that may list Workloads: everywhere with a ClusterRole, or else in `default`."""
    rbac = {"apiVersion": "rbac.authorization.k8s.io/v1", "metadata": {"name": f"viewer-{name}"}}
    rules = [{"apiGroups": ["kueue.x-k8s.io"], "resources": ["workloads"], "verbs": ["list"]}]
    binding = {
        "roleRef": {"kind": kind, "name": f"viewer-{name}"},
        "subjects": [{"kind": "ServiceAccount", "name": name, "namespace": "default"}],
    }
    sandbox.apply(
        {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": name}},
        {**rbac, "kind": kind, "rules": rules},
        {**rbac, "kind": f"{kind}Binding", **binding},
    )
    return yaml.safe_load(sandbox.kubeconfig_for(name).read_text())["users"][0]["user"]["token"]


def test_a_visitor_from_elsewhere_needs_a_token_that_lists_workloads(sandbox, serve, lax_page):
    page = lax_page
    build(sandbox)
    operator = token_of(sandbox, "operator", "ClusterRole")
    # A proxy on this machine is how a stranger arrives over loopback.
    proxied = {"X-Forwarded-For": "192.0.2.7"}
    page.set_extra_http_headers(proxied)
    assert page.goto(serve.url).status == 401
    for question in ("overview", "job", "node?name=r01-n01", "what-if"):
        assert page.request.get(f"{serve.url}api/{question}", headers=proxied).status == 401
    assert page.request.get(f"{serve.url}readyz", headers=proxied).status == 200

    for token, told in (
        ("nonsense", "does not accept this token"),
        (token_of(sandbox, "member", "Role"), "member may not list Workloads in namespace lab"),
    ):
        page.get_by_label("Namespace").fill("lab")
        page.get_by_label("Token").fill(token)
        page.keyboard.press("Enter")
        expect(page.locator("#trouble")).to_contain_text(told)
        assert "24" not in page.locator("main").text_content()
    page.get_by_label("Token").fill(operator)
    page.keyboard.press("Enter")
    expect(page.locator(".tile", has_text="GPUs in use")).to_contain_text("0 of 24")
    assert page.locator("canvas").bounding_box()["width"] > 500
    assert operator not in serve.process.output(500)


def test_metrics_and_log_tell_of_each_decision(sandbox, serve, promtool, tmp_path):
    build(sandbox, fairSharing={"enabled": True})
    for name, pods in (("train", 2), ("filler", 3)):
        submit(sandbox, name, pods)
        sandbox.wait_running(name, pods)
    submit(sandbox, "urgent", 3, priority_class="high")
    sandbox.wait_running("urgent", 3)
    sandbox.wait_until(lambda: '"Started", "job": "default/urgent"' in serve.process.output())
    sandbox.kubelet.finish_job("urgent")
    sandbox.wait_running("filler", 3)
    break_node(sandbox, sandbox.wait_running("train", 2)[0]["spec"]["nodeName"])
    submit(sandbox, "late", 3)

    def value(name, **labels):
        found = (s for f in families for s in f.samples if s.name == name)
        return sum(s.value for s in found if labels.items() <= s.labels.items())

    def scrape():
        text = serve.get("/metrics")[1]
        families[:] = text_string_to_metric_families(text)
        waits = value("kueue_pending_workloads", status="inadmissible")
        settled = value("closeknit_gpus", state="used") == 20
        return value("closeknit_swaps_total") == waits == 1 and settled and text

    families = []
    promtool("check", "metrics", stdin=sandbox.wait_until(scrape, "a swap and a waiting job"))
    assert value("kueue_admitted_workloads_total", cluster_queue="team") == 4
    assert value("kueue_admitted_workloads_total", priority_class="high") == 1
    assert value("kueue_preempted_workloads_total", reason="InClusterQueue") == 1
    assert value("kueue_evicted_workloads_total", reason="Preempted") == 1
    assert value("kueue_finished_workloads_total") == 1
    assert value("kueue_cluster_queue_resource_usage", resource=objects.GPU) == 20
    assert value("closeknit_nodes", state="faulty") == 1
    assert value("closeknit_placement_span_domains_sum", level=RACK) == 4

    labels = {f.name: {key for s in f.samples for key in s.labels} - {"le"} for f in families}
    for name, expected in KUEUE_LABELS.items():
        assert labels[f"kueue_{name}"] == {*expected.split(), "replica_role"}
    manual = (ROOT / "docs/reference/metrics.md").read_text()
    assert [name for name in labels if f"`{name}" not in manual and "process_" not in name] == []
    _what_is_shipped_names_what_exists(families, promtool, tmp_path)

    lines = [json.loads(line) for line in serve.process.output(500).splitlines()]
    told = [line["event"] for line in lines if line.get("job") == "default/urgent"]
    assert [each for each in told if each != "Pending"][::3] == ["Admitted", "Finished"]
    assert [line["reason"] for line in lines if line.get("event") == "Evicted"] == [
        "InClusterQueue"
    ]


def _what_is_shipped_names_what_exists(families, promtool, folder):
    series = {}
    for family in families:
        for sample in family.samples:
            labels = ",".join(f'{key}="{value}"' for key, value in sample.labels.items())
            rise = "" if family.type == "gauge" else f"+{sample.value:f}"
            series[f"{sample.name}{{{labels}}}"] = f"{sample.value:f}{rise}x120"
    variables = [each["query"] for each in GRAFANA["templating"]["list"]]
    queries = [*panel_queries(), *(rule["expr"] for rule in RULES)]
    selectors = re.findall(r"\b(?:kueue|closeknit)_\w+(?:\{.*?\})?", " ".join(queries + variables))
    expected = {f"count({query}) > bool 0": ["{}"] for query in [*selectors, *panel_queries()]}
    evaluate(promtool, folder, series, expected)
    grouped = {
        key for keys in re.findall(r"by \((.*?)\)", " ".join(queries)) for key in keys.split(", ")
    }
    assert grouped <= {key for f in families for sample in f.samples for key in sample.labels}
