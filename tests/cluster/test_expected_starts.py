"""Expected starts on a real control plane, whose Workloads have a schema like Kueue's."""

import re
from datetime import datetime, timedelta

import pytest
from kueue_double import strict_workloads
from stagehand import condition

import closeknit


@pytest.fixture
def strict(session_sandbox):
    with strict_workloads(session_sandbox):
        yield


def test_run_times_outlast_a_restart_and_every_job_in_line_is_told_its_start(
    strict, stage, sandbox
):
    stage.build(nodes=2)
    past = [f"past-{number}" for number in range(5)]
    for name in past:
        stage.submit(name, gpus=1)
    for name in past:
        sandbox.wait_running(name, 1)
        sandbox.kubelet.finish_job(name)

    def kept():
        return condition(sandbox.get("ClusterQueue", "team"), "closeknit.dev/RunTimes")

    sandbox.wait_until(lambda: '"jobs":5' in kept().get("message", ""), "five run times")
    stage.serve.kill()
    stage.serve.restart()

    hour = {"activeDeadlineSeconds": 3600}
    stage.run("running", 2, spec=hour)
    for name in ("second", "third"):
        stage.submit(name, 2, spec=hour)
    said = stage.waits("third", saying="it is estimated to start between")
    began = condition(stage.workload("running"), "Admitted")["lastTransitionTime"]
    expected = datetime.fromisoformat(began) + timedelta(hours=2)
    told = datetime.fromisoformat(re.search(r"should start by (.*?) UTC", said)[1] + "Z")
    answer = closeknit.why("third", kubeconfig=sandbox.kubeconfig)
    assert answer.expected_start == expected and abs(told - expected) < timedelta(seconds=2)
    assert answer.estimated_start.likely < expected
    assert "jobs" not in {each.kind for each in answer.remedies}

    [remedy] = [
        each.message
        for each in closeknit.why("second", kubeconfig=sandbox.kubeconfig).remedies
        if each.kind == "jobs"
    ]
    assert remedy == "Once default/running had ended it would start."
    sandbox.kubelet.finish_job("running")
    sandbox.wait_running("second", 2)
    ticks = re.search(r"closeknit_loop_blocked_seconds_count (\S+)", stage.serve.get("/metrics")[1])
    assert float(ticks[1]) > 0
