"""One Booking's whole life on a real control plane, through two restarts of the controller."""

from datetime import UTC, datetime, timedelta

import pytest
from barrier import catch_up
from stagehand import condition, nodes_of, on_rack, uids

import closeknit
from closeknit.apis.keys import DO_NOT_EVICT
from closeknit.sandbox import objects
from closeknit.sandbox.cluster import is_running
from closeknit.sandbox.errors import ApiError
from closeknit.sandbox.objects import FLAVOR, RACK

STRATEGIC = "application/strategic-merge-patch+json"
CRD = "CustomResourceDefinition", "bookings.closeknit.dev"


def after(**span):
    return (datetime.now(UTC) + timedelta(**span)).isoformat()


def booking(name, nodes, **spec):
    period = {"start": after(days=7), "end": after(days=8)}
    spec = (
        {"clusterQueue": "lab", "flavor": FLAVOR, "nodes": nodes, "required": RACK} | period | spec
    )
    head = {"apiVersion": "closeknit.dev/v1alpha1", "kind": "Booking"}
    return head | {"metadata": {"name": name}, "spec": spec}


def test_a_booking_is_promised_cleared_used_mended_and_ended(stage, sandbox):
    def status(name, **wanted):
        def probe():
            found = sandbox.get("Booking", name).get("status", {})
            return wanted.items() <= found.items() and found

        return sandbox.wait_until(probe, f"Booking {name}: {wanted}", 30)

    def event(job, reason):
        return sandbox.wait_until(lambda: stage.events("Job", job).get(reason), reason, 30)

    def own_status(job):
        return stage.workload(job)["status"]["closeknit"]

    # The controller runs on the CRDs of the release before, and notices when this one comes.
    sandbox.delete(*CRD)
    sandbox.wait_until(lambda: not sandbox.find(*CRD), "the CRD to go")
    try:
        stage.build(objects.queue("lab", 0), racks=2, nodes=3)
        stage.run("precious", 2, node_selector=on_rack(1), annotations={DO_NOT_EVICT: "true"})
    finally:
        sandbox.apply(sandbox.closeknit("manifests", "--crds"))
    stage.run("filler", 3, required=RACK, priority_class="high")

    with pytest.raises(ApiError, match=r"spec\.end: it must be after"):
        sandbox.create(booking("backwards", 1, end=after(days=1)))
    sandbox.apply(booking("launch", 2))
    assert status("launch", phase="Accepted")["nodes"] == ["r02-n01", "r02-n02"]
    sandbox.apply(booking("rival", 2))
    refused = condition({"status": status("rival", phase="Refused")}, "Accepted")
    assert refused["status"] == "False" and "default/precious" in refused["message"]
    sandbox.delete("Booking", "rival")
    assert "Accepted" in sandbox.kubectl("get", "bookings").splitlines()[1]
    assert "it is evicted" in event("filler", "BookingAhead")
    assert closeknit.why("filler", kubeconfig=sandbox.kubeconfig).notices == (
        event("filler", "BookingAhead"),
    )
    stage.submit("train", 2, queue="lab", required=RACK, retries=3)
    stage.waits("train", "WaitingForBooking")

    # Time alone starts it.
    sandbox.patch("Booking", "launch", {"spec": {"start": after(seconds=2)}})
    stage.until("filler", "Evicted", reason="BookingStarted")
    pods = sandbox.wait_running("train", 2)
    assert nodes_of(pods) == status("launch", phase="Active")["nodes"]
    assert own_status("train")["booking"] == "launch"
    assert "Booking launch" in event("train", "BookingEnds")
    stage.waits("filler", saying="held for Booking launch")
    used = 'closeknit_booking_gpus{booking="launch",cluster_queue="lab",state="used"} 8.0'
    sandbox.wait_until(lambda: used in stage.serve.get("/metrics")[1], "the gauge")

    stage.serve.restart()
    catch_up(sandbox)
    assert uids(sandbox.pods("train")) == uids(pods)
    fault = {"conditions": [{"type": "CloseknitFaulty", "status": "True"}]}
    sandbox.patch(
        "Node", "r02-n01", {"status": fault}, subresource="status", content_type=STRATEGIC
    )
    status("launch", nodes=["r02-n02", "r02-n03"])

    def running_on():
        return nodes_of(filter(is_running, sandbox.pods("train")))

    sandbox.wait_until(lambda: running_on() == ["r02-n02", "r02-n03"], "the swap")
    assert stage.evictions() == ["filler"]

    # It ends while no controller runs.
    stage.serve.kill()
    sandbox.patch("Booking", "launch", {"spec": {"end": after(seconds=0)}})
    stage.serve.restart()
    stage.until("train", "Evicted", reason="BookingEnded")
    status("launch", phase="Ended")
    assert "booking" not in own_status("train")
    assert stage.evictions() == ["filler", "train"]
