"""What `closeknit migrate` finds out before it writes, with no control plane."""

import pytest

from closeknit.apis import keys, kinds
from closeknit.apis.codec import decode
from closeknit.controller.migration.move import preflight
from closeknit.controller.migration.move.cluster import feature_gates
from closeknit.files.inventory import CLUSTER, Inventory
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
