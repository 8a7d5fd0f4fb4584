"""What `closeknit migrate` finds out before it writes, with no control plane."""

import asyncio
import json
from types import SimpleNamespace

import pytest
from test_resizing import ELASTIC, Sized, job

from closeknit.apis import keys, kinds
from closeknit.apis.codec import decode
from closeknit.controller.migration.move import preflight
from closeknit.controller.migration.move.cluster import feature_gates
from closeknit.convert.objects.kueue_configuration import default_configuration, translate
from closeknit.files.inventory import CLUSTER, Inventory
from closeknit.sandbox import objects
from closeknit.views.migrate import Migration


def workload(name, kind, *, admitted=True, **annotations):
    owner = {"kind": kind, "name": name, "controller": True}
    meta = {"name": name, "annotations": annotations, "ownerReferences": [owner]}
    status = {"admission": {"clusterQueue": "q"}} if admitted else {}
    spec = {"podSets": [], "queueName": "q"}
    return decode(kinds.WORKLOAD, {"metadata": meta, "spec": spec, "status": status})


def test_only_jobs_that_kueue_would_restart_block_the_way_back():
    inventory, report, ours = Inventory(), Migration("kueue"), {keys.ARRIVAL: "1"}
    for each in (
        workload("ours", "TrainJob", **ours),
        workload("waiting", "TrainJob", admitted=False, **ours),
        workload("kueues", "TrainJob"),
        workload("job", "Job", **ours),
        workload("solo", "Pod", **ours, **{keys.GANG: "Pod/solo"}),
    ):
        inventory.add(each, CLUSTER)
    preflight.check_return(inventory, report)
    assert report.blockers == ["Kueue would restart TrainJob default/ours. Let them finish."]
    assert ["Pod default/solo." in text for text in report.warnings] == [True]


def way_back(cluster):
    report = Migration("kueue")
    preflight.check_return(cluster.inventory(), report)
    return report


@pytest.mark.parametrize("made_by_kueue", [False, True])
def test_the_way_back_names_the_gates_that_kueue_would_never_remove(made_by_kueue):
    flavor = objects.kueue("ResourceFlavor", objects.FLAVOR, spec={"nodeLabels": objects.POOL})
    flavor["metadata"]["annotations"] = {keys.PLACEMENT: keys.QUOTA_ONLY}
    long = job("long", 1)
    long["spec"]["completions"] = 5
    placed, unplaced = Sized(), Sized(flavor)
    for cluster in (placed, unplaced):
        cluster.apply(long, job("short", 1))
        for name in cluster.names(kinds.WORKLOAD) if made_by_kueue else ():
            del cluster.store[kinds.WORKLOAD, name]["metadata"]["annotations"][keys.ARRIVAL]
    assert way_back(placed) == Migration("kueue")
    (blocker,), (warning,) = way_back(unplaced).blockers, way_back(unplaced).warnings
    assert "Job default/long" in blocker and "Job default/short" in warning


def test_the_way_back_warns_of_elastic_jobs():
    cluster = Sized()
    cluster.apply(job("train", 1, ELASTIC))
    (warning,) = way_back(cluster).warnings
    assert "Job default/train" in warning and keys.ELASTIC in warning


class WithKubeRay:
    async def get(self, path):
        return b"{}" if path.endswith("ray.io") else None


def test_the_move_names_the_installed_kinds_that_kueue_leaves_alone():
    frameworks = ["batch/job", "ray.io/rayjob", "deployment"]
    tree = default_configuration() | {"integrations": {"frameworks": frameworks}}
    cluster, report = SimpleNamespace(client=WithKubeRay(), crds=[]), Migration("closeknit")
    asyncio.run(preflight.check_kinds(cluster, translate(tree, "kueue-system", {}), report))
    (warning,) = report.warnings
    assert "RayCluster and RayService," in warning


class OldKubeRay:
    async def get(self, path):
        schema = {"properties": {"spec": {"properties": {"rayClusterConfig": {}}}}}
        crd = {"spec": {"versions": [{"name": "v1", "schema": {"openAPIV3Schema": schema}}]}}
        return json.dumps(crd).encode() if path.endswith("/rayservices.ray.io") else None


@pytest.mark.parametrize(("kind", "blocks"), [("RayService", True), ("Job", False)])
def test_an_operator_that_is_too_old_blocks_the_move_if_its_kind_is_in_use(kind, blocks):
    inventory, report = Inventory(), Migration("closeknit")
    inventory.add(workload("serve", kind), CLUSTER)
    asyncio.run(preflight.check_operators(OldKubeRay(), inventory, report))
    (text,) = report.blockers + report.warnings
    assert "install KubeRay 1.7" in text and bool(report.blockers) == blocks


@pytest.mark.parametrize(
    ("meta", "tools"),
    [
        ({"annotations": {"argocd.argoproj.io/tracking-id": "kueue"}}, ["Argo CD"]),
        ({"managedFields": [{"manager": "argocd-controller"}]}, ["Argo CD"]),
        ({"managedFields": [{"manager": "kubectl"}]}, []),
    ],
)
def test_a_deployment_tool_is_known_by_its_marks(meta, tools):
    assert (
        list(preflight.owned([{"kind": "Deployment", "metadata": meta | {"name": "k"}}])) == tools
    )


def test_feature_gates_are_read_from_kueues_command_line():
    manager = {"command": ["/manager"], "args": ["-v", "--feature-gates=A=true,B=false"]}
    deployment = {"spec": {"template": {"spec": {"containers": [manager]}}}}
    assert feature_gates(deployment) == {"A": True, "B": False}
