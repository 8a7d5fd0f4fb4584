"""The Helm chart, with the real helm."""

import json
import os
import subprocess
from contextvars import copy_context
from pathlib import Path

import pytest
import yaml

from closeknit.history.address import VARIABLE
from closeknit.install.bundle import installation, to_yaml
from closeknit.install.chart import chart
from closeknit.install.controller import Choices
from closeknit.sandbox import Sandbox, Unavailable
from closeknit.sandbox.binaries import HELM, ensure_bundle

CHART = Path(__file__).parents[2] / "charts" / "closeknit"


@pytest.fixture
def helm(tmp_path):
    try:
        program = ensure_bundle(HELM) / "helm"
    except Unavailable as error:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"no helm: {error}")

    def command(*arguments, fails=False):
        done = subprocess.run(
            [program, *arguments], env={"HOME": str(tmp_path)}, capture_output=True, text=True
        )
        assert bool(done.returncode) == fails, done.stdout + done.stderr
        return done.stderr if fails else done.stdout

    return command


def by_name(text, namespace):
    """Without the two things that only one of the two ways has."""
    found = {}
    for each in filter(None, yaml.safe_load_all(text)):
        if each["kind"] in ("CustomResourceDefinition", "PersistentVolumeClaim"):
            each["metadata"].pop("annotations", None)
        found[each["kind"], each["metadata"].get("namespace"), each["metadata"]["name"]] = each
    found.pop(("Namespace", None, namespace), None)
    return found


def test_the_chart_in_the_repository_is_current():
    files = (path for path in CHART.rglob("*") if path.is_file())
    stored = {str(path.relative_to(CHART)): path.read_text() for path in files}
    made = chart()
    stale = sorted(path for path in stored | made if stored.get(path) != made.get(path))
    assert not stale, "run `make chart`"


@pytest.mark.parametrize(
    ("namespace", "values", "flags"),
    [
        ("closeknit-system", [], []),
        (
            "007",
            ["--set=kueueCRDs=false,agent=false,image=example.com/x:1"],
            ["--no-kueue-crds", "--no-agent", "--image=example.com/x:1"],
        ),
    ],
)
def test_helm_and_the_command_print_the_same_objects(helm, run, namespace, values, flags):
    helm("lint", "--strict", CHART, *values)
    rendered = by_name(helm("template", "any", CHART, "-n", namespace, *values), namespace)
    assert rendered == by_name(run("manifests", "-n", namespace, *flags)[1], namespace)
    for optional in ("workloads.kueue.x-k8s.io", "closeknit-agent"):
        assert any(name == optional for _, _, name in rendered) == (not flags)
    assert {home for _, home, _ in rendered} == {None, namespace, "closeknit-verification"}
    assert "serviceaccount:closeknit-system" not in str(rendered) or not flags


@pytest.mark.parametrize("secret", ["", "history"], ids=["sqlite", "postgresql"])
def test_the_recorder_is_optional_and_can_only_read(helm, run, secret):
    values = ("--set=recorder=true", f"--set=recorderDatabaseSecret={secret}")
    flags = [f"--recorder-secret={secret}"] if secret else []
    rendered = by_name(helm("template", "any", CHART, "-n", "gpus", *values), "gpus")
    assert rendered == by_name(run("manifests", "-n", "gpus", "--recorder", *flags)[1], "gpus")
    own = by_name(run("manifests", "-n", "gpus", "--recorder-only", *flags)[1], "gpus")
    # The controller may read the same database for its Usage page, and otherwise is as before.
    env = rendered["Deployment", "gpus", "closeknit"]["spec"]["template"]["spec"]["containers"][0][
        "env"
    ]
    if secret:
        key = {"name": secret, "key": "url", "optional": True}
        assert env.pop() == {"name": VARIABLE, "valueFrom": {"secretKeyRef": key}}
    assert rendered == by_name(helm("template", "any", CHART, "-n", "gpus"), "gpus") | own
    assert {name for _, _, name in own} == {"closeknit-recorder"}
    found = {kind: each for (kind, *_), each in own.items()}
    assert {v for r in found["ClusterRole"]["rules"] for v in r["verbs"]} == {
        "get",
        "list",
        "watch",
    }
    assert ("PersistentVolumeClaim" in found) == (not secret)
    address = found["Deployment"]["spec"]["template"]["spec"]["containers"][0]["env"][0]
    assert (address["name"], "valueFrom" in address) == (VARIABLE, bool(secret))


def test_every_value_takes_effect_and_a_misspelt_one_is_refused(helm, tmp_path):
    values = {
        "imagePullSecrets": [{"name": "registry"}],
        "replicas": 3,
        "resources": {"requests": {"cpu": 2, "memory": "8Gi"}, "limits": {"memory": "8Gi"}},
        "nodeSelector": {"pool": "true"},
        "tolerations": [{"operator": "Exists"}],
        "priorityClassName": "system-cluster-critical",
    }
    (tmp_path / "values.json").write_text(json.dumps(values))
    text = helm("template", "any", CHART, "-n", "gpus", "-f", tmp_path / "values.json")
    secrets, *others = values.values()
    expected = installation(Choices("gpus", Choices().image, secrets, True, True, *others))
    assert by_name(text, "gpus") == by_name(to_yaml(expected), "gpus")
    assert "replicaCount" in helm("template", CHART, "--set=replicaCount=1", fails=True)


def test_the_agent_alone_gets_the_runtime_class_and_only_if_one_is_named(helm, run):
    def classes(text):
        objects = by_name(text, "closeknit-system")
        pods = [
            each["spec"]["template"]["spec"]
            for (kind, *_), each in objects.items()
            if kind in ("DaemonSet", "Deployment")
        ]
        return {
            pod["serviceAccountName"]: pod["runtimeClassName"]
            for pod in pods
            if "runtimeClassName" in pod
        }

    named = {"closeknit-agent": "nvidia"}
    assert classes(helm("template", CHART, "--set=agentRuntimeClassName=nvidia")) == named
    assert classes(run("manifests", "--agent-runtime-class=nvidia")[1]) == named
    assert classes(helm("template", CHART)) == classes(run("manifests")[1]) == {}
    for flags in (["--agent-runtime-class=Nvidia"], ["--agent-runtime-class=nvidia", "--no-agent"]):
        status, out, error = run("manifests", *flags)
        assert (status, out) == (2, "")
        assert "--agent-runtime-class" in error


def test_helm_installs_upgrades_and_uninstalls_it_and_keeps_the_queues(helm, run, binaries):
    with Sandbox(controller_manager=False, scheduler=False, kubelet=False) as bare:
        where = ("-n", "gpus", "--kubeconfig", bare.kubeconfig)
        helm("install", "closeknit", CHART, "--create-namespace", *where)
        helm("upgrade", "closeknit", CHART, "--set=replicas=3,recorder=true", *where)
        spec = bare.get("Deployment", "closeknit", "gpus")["spec"]
        assert spec["replicas"] == 3

        # The controller's and the recorder's pods meet the strictest Pod Security Standard.
        strict = {"pod-security.kubernetes.io/enforce": "restricted"}
        bare.patch("Namespace", "gpus", {"metadata": {"labels": strict}})
        for name in ("closeknit", "closeknit-recorder"):
            pod = bare.get("Deployment", name, "gpus")["spec"]["template"]
            meta = {"name": name, "namespace": "gpus"}
            bare.create({"apiVersion": "v1", "kind": "Pod", **pod, "metadata": meta})

        status, told, _ = run("uninstall", "--apply", "--kubeconfig", bare.kubeconfig)
        assert status == 0
        assert "  Deployment gpus/closeknit\n" in told
        assert "  Deployment gpus/closeknit-recorder\n" in told
        assert "Nothing of closeknit's" in run("uninstall", "--kubeconfig", bare.kubeconfig)[1]
        helm("uninstall", "closeknit", "--wait=hookOnly", *where)
        assert bare.find("CustomResourceDefinition", "clusterqueues.kueue.x-k8s.io")
        claim = bare.get("PersistentVolumeClaim", "closeknit-recorder", "gpus")
        assert "deletionTimestamp" not in claim["metadata"]


def test_helm_gives_in_house_kinds_the_rights_and_guards_that_the_command_does(
    helm, run, saved, tmp_path
):
    sweep = next(
        yaml.safe_load_all((CHART.parents[1] / "examples/kinds/in-house.yaml").read_text())
    )
    pod_sets = [{"template": "spec.lead.pod", "name": "lead"}, {"template": "spec.by_role.*.a.pod"}]
    trial = {"kind": "Trial", "plural": "trials", "suspend": "spec.held", "podSets": pod_sets}
    specs = [sweep["spec"], sweep["spec"] | trial]
    described = saved([sweep | {"metadata": {"name": s["plural"]}, "spec": s} for s in specs])
    (values := tmp_path / "values.json").write_text(json.dumps({"jobKinds": specs}))
    rendered = helm("template", "any", CHART, "-n", "home", "-f", values)
    printed = copy_context().run(run, "manifests", "-n", "home", "--job-kinds", described)[1]
    assert by_name(rendered, "home") == by_name(printed, "home")
    assert "dyn(object).?spec.?by_role.value()[key].?a.?pod.orValue({})" in printed
