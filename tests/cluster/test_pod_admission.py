"""What closeknit expects of a pod's creation, against what a real API server does."""

import json
import random
import subprocess
from collections import Counter
from contextlib import closing, suppress

import pytest
from stagehand import PREEMPTS, QUEUE, job, pod, uids

from closeknit.apis import kinds
from closeknit.apis.codec import decode
from closeknit.apis.workload import PodSet
from closeknit.convert.objects.requests import pod_requests
from closeknit.convert.objects.selectors import to_tolerations
from closeknit.convert.workloads.catalog import Catalog
from closeknit.convert.workloads.pod_set_constraints import why_refused
from closeknit.model import Taint
from closeknit.model.selectors import untolerated
from closeknit.sandbox import ApiError
from closeknit.sandbox.connection import Connection
from closeknit.sandbox.objects import GPU
from closeknit.sandbox.processes import free_port

PLUGINS = "ExtendedResourceToleration,PodTolerationRestriction,PodNodeSelector"
NOTE = "scheduler.alpha.kubernetes.io/"
AMOUNTS = {
    "cpu": ["100m", "250m", "500m", "1", "2", "4"],
    "memory": ["64Mi", "100M", "256Mi", "1Gi", "2Gi", "8Gi"],
    "ephemeral-storage": ["1Gi", "2Gi", "3Gi", "4Gi", "5Gi", "6Gi"],
    GPU: ["1", "1", "2", "2", "4", "8"],
}
TAINTS = [Taint(GPU, "present"), Taint(GPU, effect="NoExecute"), Taint("team", "a"), Taint("spot")]
TEAM, SPOT = (
    {"key": "team", "operator": "Equal", "value": "a"},
    {"key": "spot", "operator": "Exists"},
)
USUAL = [
    {"key": key, "operator": "Exists"}
    for key in (GPU, *(f"node.kubernetes.io/{k}" for k in ("not-ready", "unreachable")))
] + [{"key": "node.kubernetes.io/memory-pressure", "operator": "Exists"}]
RUNTIME = {
    "apiVersion": "node.k8s.io/v1",
    "kind": "RuntimeClass",
    "metadata": {"name": "boxed"},
    "handler": "boxed",
    "overhead": {"podFixed": {"cpu": "250m"}},
    "scheduling": {"nodeSelector": {"pool": "a"}, "tolerations": [TEAM]},
}


def limit_range(*limits, name="bounds", namespace="default"):
    meta = {"name": name, "namespace": namespace}
    return {"apiVersion": "v1", "kind": "LimitRange", "metadata": meta, "spec": {"limits": limits}}


def drawn_bounds(rng, type_, resources):
    limit = {"type": type_}
    for name in resources:
        picks = sorted(rng.choices(range(6), k=2))
        steps = {"min": rng.randint(0, min(picks[0], 1)), "max": rng.randint(max(picks[1], 4), 5)}
        if type_ == "Container":
            steps |= {"defaultRequest": picks[0], "default": picks[1]}
        for field, step in steps.items():
            if rng.random() < 0.4:
                limit.setdefault(field, {})[name] = AMOUNTS[name][step]
        if rng.random() < 0.15:
            limit.setdefault("maxLimitRequestRatio", {})[name] = rng.choice(["1", "2", "2.5", "4"])
    return limit


def drawn_namespace(rng, name):
    """Two LimitRanges never give defaults for one resource, as Kubernetes would pick either."""
    offered = {
        f"{NOTE}node-selector": rng.choice(["pool=a", "pool=b, zone=z"]),
        f"{NOTE}defaultTolerations": json.dumps([TEAM]),
        f"{NOTE}tolerationsWhitelist": json.dumps([TEAM, *USUAL]),
    }
    notes = {key: value for key, value in offered.items() if rng.random() < 0.3}
    first, *others = rng.sample(list(AMOUNTS), 3)
    of_pods = [drawn_bounds(rng, "Pod", rng.sample(["cpu", "memory"], 1))] * (rng.random() < 0.5)
    return [
        {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "annotations": notes}},
        limit_range(drawn_bounds(rng, "Container", others), name="a", namespace=name),
        limit_range(drawn_bounds(rng, "Container", [first]), *of_pods, name="b", namespace=name),
    ]


def drawn_resources(rng, names, least=0):
    found = {"requests": {}, "limits": {}}
    for name in names:
        low, high = sorted(rng.choices(range(least, 6), k=2), reverse=rng.random() < 0.03)
        if name == GPU and rng.random() < 0.9:
            found["limits"] |= {name: AMOUNTS[name][high]} if rng.random() < 0.4 else {}
            continue
        for part, step in (("requests", low), ("limits", high)):
            found[part] |= {name: AMOUNTS[name][step]} if rng.random() < 0.4 else {}
    return found


def drawn_spec(rng):
    def container(name, **more):
        return {"name": name, "image": "x", "resources": drawn_resources(rng, AMOUNTS), **more}

    inits = [
        container(f"i{n}", **rng.choice([{}, {"restartPolicy": "Always"}]))
        for n in range(rng.choice([0, 0, 1, 2]))
    ]
    optional = {
        "resources": (0.25, drawn_resources(rng, ["cpu", "memory"], least=3)),
        "runtimeClassName": (0.2, rng.choice(["boxed"] * 5 + ["absent"])),
        "priorityClassName": (0.05, rng.choice(["system-node-critical", "absent"])),
        "nodeSelector": (0.2, {"pool": rng.choice("ab")}),
        "tolerations": (0.2, [rng.choice([TEAM, SPOT])]),
    }
    return {
        "containers": [container(f"c{n}") for n in range(rng.choice([1, 1, 2]))],
        "initContainers": inits,
    } | {key: value for key, (odds, value) in optional.items() if rng.random() < odds}


def summary(requests, selector, tolerations):
    barred = [str(taint) for taint in TAINTS if untolerated([taint], tolerations)]
    return dict(requests), dict(selector), barred


def expected(catalog, namespace, spec):
    meta = {"name": "it", "namespace": namespace}
    made = decode(kinds.JOB, {"metadata": meta, "spec": {"template": {"spec": spec}}})
    if why_refused(PodSet(made.spec.template, "main"), made, catalog):
        return "refused"
    requests, nodes = catalog.shape(namespace, made.spec.template.spec, "spec")
    return summary(requests, nodes.selector, nodes.tolerations + nodes.implied)


def stored(link, namespace, spec):
    """What the API server makes of the pod, and its words if it refuses."""
    body = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "it"}, "spec": spec}
    try:
        made = decode(
            kinds.POD, link.request("POST", f"{kinds.POD.path(namespace)}?dryRun=All", body)
        )
    except ApiError as error:
        return "refused", str(error)
    tolerations = to_tolerations(made.spec.tolerations)
    return summary(pod_requests(made), made.spec.node_selector, tolerations), ""


@pytest.fixture
def with_plugins(sandbox):
    """Starts a second API server, with the optional plugins. Its caches hold all that exists."""
    started = []

    def start():
        plane, port = sandbox.plane, free_port()
        started.append(plane.add_api_server(port, f"--enable-admission-plugins={PLUGINS}"))
        link = Connection(port, plane.certificate, plane.token)

        def is_up():
            with suppress(OSError, ApiError):
                return stored(link, "default", pod("it")["spec"])[0] != "refused"

        sandbox.wait_until(is_up, "the second API server", 120)
        return closing(link)

    yield start
    for process in started:
        process.kill()


def test_what_is_charged_or_refused_is_what_the_api_server_stores_or_refuses(
    sandbox,
    with_plugins,
):
    namespaces, pods = 16, 50
    rng, catalog, seen = random.Random(0), Catalog(), Counter()
    catalog.complete = True
    names = [f"drawn-{number}" for number in range(namespaces)]
    for obj in [RUNTIME, *(each for name in names for each in drawn_namespace(rng, name))]:
        with suppress(ApiError):  # Some drawn LimitRanges contradict themselves.
            sandbox.create(obj)
            # As it was written, so that closeknit must fill in a LimitRange's own defaults.
            catalog.put(decode(kinds.find_kind(obj["apiVersion"], obj["kind"]), obj))
    with with_plugins() as link:
        for name in names * pods:
            spec = drawn_spec(rng)
            real, words = stored(link, name, spec)
            assert expected(catalog, name, spec) == real, (name, spec, words)
            seen.update(word for word in CAUSES if word in words)
            seen["stored"] += real != "refused"
    assert seen["stored"] > len(names) * pods / 5 and seen.keys() > set(CAUSES), seen


CAUSES = (
    *("minimum", "maximum", "ratio", "per Pod", "per Container", "less than or equal"),
    *("aggregate container", "Limit must be set", "whitelist", "node label selector", "not found"),
)
NO_GPUS = limit_range({"type": "Pod", "max": {GPU: "2"}})


def test_a_limit_range_stops_new_jobs_and_never_one_that_runs(stage, sandbox):
    stage.build(nodes=3, preemption=PREEMPTS, start=False)
    sandbox.create(job("found"))
    found = sandbox.wait_running("found", 1)
    sandbox.create(NO_GPUS)
    stage.start()
    stage.until("found", "Admitted")
    sandbox.delete("LimitRange", "bounds")
    queued = stage.run("queued", 2)
    sandbox.create(pod("gated", labels={QUEUE: "team"}))

    sandbox.create(NO_GPUS)
    stage.evictions()
    stage.submit("urgent", priority_class="high")
    assert "above the max of 2 in LimitRange bounds" in stage.waits("urgent", "Misconfigured")
    assert not stage.evictions()
    assert uids(sandbox.pods("found") + sandbox.pods("queued")) == uids(found + queued)

    sandbox.kubelet.finish_job("queued")
    sandbox.wait_until(lambda: sandbox.get("Pod", "gated")["status"]["phase"] == "Running")
    sandbox.delete("LimitRange", "bounds")
    sandbox.wait_running("urgent", 1)


def test_a_gpu_job_runs_on_tainted_gpu_nodes_even_where_no_plugin_adds_the_toleration(stage):
    stage.build(nodes=2)
    for node in stage.sandbox.list("Node"):
        taints = [{"key": GPU, "value": "present", "effect": "NoSchedule"}]
        stage.sandbox.patch("Node", node["metadata"]["name"], {"spec": {"taints": taints}})
    stage.evictions()
    for each in stage.run("train", 2):
        assert {"key": GPU, "operator": "Exists", "effect": "NoSchedule"} in each["spec"][
            "tolerations"
        ]


def test_kubectl_warns_of_forbidden_pods_and_of_a_request_on_a_pods_owner(stage, sandbox):
    stage.build(NO_GPUS)
    template = job("it")["spec"]["template"]
    template["metadata"]["labels"], template["spec"]["restartPolicy"] = {"app": "it"}, "Always"
    notes = {"kueue.x-k8s.io/podset-required-topology": "example.com/rack"}
    deployment = {
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"name": "it", "labels": {QUEUE: "team"}, "annotations": notes},
        "spec": {"selector": {"matchLabels": {"app": "it"}}, "template": template},
    }
    stage.evictions()
    command = [sandbox.kubectl_path, "create", "--dry-run=server", "-f", "-"]
    options = {"env": sandbox.processes.environment, "capture_output": True, "text": True}
    said = subprocess.run(command, input=json.dumps(deployment), check=True, **options).stderr
    assert "in LimitRange bounds" in said and "no effect as its own annotation" in said
