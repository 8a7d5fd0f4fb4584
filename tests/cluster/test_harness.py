"""The checks that every cluster test gets can fail."""

import sys

import pytest
from agreement import assert_plan_agrees, disagreements
from barrier import catch_up
from stagehand import PREEMPTS, assigned_nodes, condition
from tracebacks import TRACEBACKS
from tripwire import refusing

from closeknit.sandbox import objects
from closeknit.sandbox.processes import ProcessGroup

FAILS = """
import logging
from closeknit.daemon import run_until_signal

async def work():
    try:
        1 / 0
    except ZeroDivisionError:
        logging.exception("It went wrong")
    for _ in range(20_000):
        logging.warning("And on it goes")

run_until_signal(work())
"""


def test_a_traceback_is_found_early_in_a_json_log_that_has_been_removed():
    group = ProcessGroup()
    try:
        group.spawn("failing", [sys.executable, "-c", FAILS])._child.wait()
    finally:
        group.close()
    (found,) = TRACEBACKS.take()
    assert "It went wrong" in found and "ZeroDivisionError" in found


def test_what_plan_would_do_and_serve_has_not_is_reported(stage, sandbox):
    stage.build(nodes=4, preemption=PREEMPTS)
    stage.run("first", priority_class="low")
    with refusing(sandbox, "workloads/status", "object.metadata.name.startsWith('job-barred-')"):
        stage.submit("barred")
        with pytest.raises(AssertionError, match=r"default/barred.*plan would act: It starts"):
            assert_plan_agrees(sandbox, timeout=0)
        stage.serve.kill()
    sandbox.delete("Job", "barred")
    sandbox.wait_until(lambda: len(sandbox.list("Workload")) == 1)
    assert disagreements(sandbox) == []

    (node,) = assigned_nodes(stage.workload("first"))
    faulty = {"status": {"conditions": [{"type": "GpuMemWatch", "status": "True"}]}}
    sandbox.patch("Node", node, faulty, subresource="status")
    (found,) = disagreements(sandbox)
    assert "default/first" in found and "plan would act" in found

    sandbox.apply(objects.policy(health={"hotSwap": False}))
    sandbox.patch("ClusterQueue", "team", {"spec": {"stopPolicy": "HoldAndDrain"}})
    (found,) = disagreements(sandbox)
    assert "serve has admitted it, and plan says pending" in found


def test_once_it_has_caught_up_the_controller_has_acted_on_every_kind(stage, sandbox):
    stage.build(nodes=1)
    for name in ("a", "b", "c"):
        sandbox.patch("Node", "r01-n01", {"spec": {"unschedulable": True}})
        catch_up(sandbox)
        stage.submit(name, gpus=1)
        catch_up(sandbox)
        assert condition(stage.workload(name), "Admitted").get("status") != "True"
        sandbox.patch("Node", "r01-n01", {"spec": {"unschedulable": False}})
        catch_up(sandbox)
        assert condition(stage.workload(name), "Admitted")["status"] == "True"
        assert not sandbox.get("Job", name)["spec"]["suspend"]
