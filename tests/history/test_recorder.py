"""`closeknit record` on a real API server, through kills, outages and a full disk."""

import re
import resource
from datetime import UTC, datetime

import pytest
from past import recorded
from postgres import PASSWORD

from closeknit import InputError
from closeknit.install.bundle import recorder_alone
from closeknit.install.controller import Choices
from closeknit.install.recorder import RECORDER
from closeknit.sandbox import objects
from closeknit.sandbox.objects import RACK
from closeknit.sandbox.serve import CLOSEKNIT


def start_recorder(sandbox, address):
    """Under the account that the installation gives it."""
    rights = recorder_alone(Choices(recorder=True))
    sandbox.apply([each for each in rights if each["kind"] != "Deployment"])
    kubeconfig = sandbox.kubeconfig_for(RECORDER, "closeknit-system")
    command = [*CLOSEKNIT, "record", "--database", address, "--kubeconfig", str(kubeconfig)]
    return sandbox.processes.spawn(f"record-{len(sandbox.processes.members)}", command)


def until_recorded(sandbox, address, name, holds=bool):
    def probe():
        try:
            job = recorded(address).get(name)
        except InputError:
            return None
        return job and holds(job) and job

    return sandbox.wait_until(probe, f"the record of {name}", 60)


def has_ended(job):
    return job.ended_at


def is_running(job):
    return job.runs[-1].started_at


def times(sandbox, name):
    """When its Workload says that it was last admitted, and that it finished."""
    (found,) = (w for w in sandbox.list("Workload") if f"-{name}-" in w["metadata"]["name"])
    when = {c["type"]: c["lastTransitionTime"] for c in found["status"]["conditions"]}
    return [datetime.fromisoformat(when[each]).timestamp() for each in ("Admitted", "Finished")]


def build(sandbox):
    preempts = {"withinClusterQueue": "LowerPriority"}
    high = objects.kueue("WorkloadPriorityClass", "high", value=100)
    queue = objects.queue("team", 8, preemption=preempts)
    sandbox.apply(objects.racks([1], 2), objects.fabric(), queue, high)


def submit(sandbox, name, **options):
    sandbox.create(objects.job(name, 2, queue="team", required=RACK, **options))


def test_nothing_is_lost_or_counted_twice_and_every_gap_is_told(
    sandbox, serve, address, ask, request
):
    build(sandbox)
    recorder = start_recorder(sandbox, address)
    request.addfinalizer(recorder.kill)
    sandbox.wait_until(lambda: "Recording" in recorder.output(), "the recorder", 60)
    submit(sandbox, "train")
    sandbox.wait_running("train", 2)
    until_recorded(sandbox, address, "train", is_running)

    # While the recorder is dead, a job comes, evicts another, finishes and is deleted.
    recorder.kill()
    submit(sandbox, "urgent", priority_class="high")
    sandbox.wait_running("urgent", 2)
    sandbox.kubelet.finish_job("urgent")
    sandbox.wait_running("train", 2)
    ran = times(sandbox, "urgent")
    sandbox.delete("Job", "urgent")
    recorder.start()
    urgent = until_recorded(sandbox, address, "urgent", has_ended)
    assert [[run.started_at, run.ended_at] for run in urgent.runs] == [ran]
    sandbox.wait_until(lambda: "was not followed" in recorder.output(), "the gap to be noted")

    # Scheduling goes on while the database cannot be written, and so does recording, in memory.
    on_server = address.startswith("postgresql")
    if on_server:
        request.getfixturevalue("postgres").crash()
    else:
        resource.prlimit(recorder.pid, resource.RLIMIT_FSIZE, (2000, resource.RLIM_INFINITY))
    submit(sandbox, "brief")
    sandbox.kubelet.finish_job("train")
    sandbox.wait_running("brief", 2)
    sandbox.delete("Job", "brief")
    sandbox.wait_until(lambda: "Cannot write" in recorder.output(), "a write to fail")
    if on_server:
        request.getfixturevalue("postgres").start()
    else:
        assert "brief" not in recorded(address)
        resource.prlimit(recorder.pid, resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
    brief = until_recorded(sandbox, address, "brief", has_ended)
    assert (brief.outcome, brief.runs[0].end_unseen) == ("Deleted", False)
    train = recorded(address)["train"]
    first, second = train.runs
    assert (first.ending, first.evicted, first.ended_at) == ("InClusterQueue", True, ran[0])
    assert first.lost_seconds == pytest.approx(first.run_seconds, abs=1)
    assert [second.started_at, second.ended_at] == times(sandbox, "train")
    assert (second.queue, second.flavor, second.gpus) == ("team", objects.FLAVOR, 8)
    assert sorted(second.shares[0].nodes) == sorted(
        n["metadata"]["name"] for n in sandbox.list("Node")
    )
    assert train.submitter and train.submitter == brief.submitter

    assert recorder.terminate() == 0
    report = ask("usage", "--database", address)
    seconds = sum(run.run_seconds for job in (train, urgent, brief) for run in job.runs)
    (row,), (gap,) = report["rows"], report["warnings"]
    assert (row["jobs"], row["gpuHours"]) == (3, pytest.approx(8 * seconds / 3600, abs=1e-6))
    assert "There is a gap" in gap and "read afterwards" in gap
    assert PASSWORD not in recorder.output()
    counter = re.search(r'closeknit_gpu_seconds_total\S+"team"} (.*)', serve.get("/metrics")[1])
    # The history's times are whole seconds, and the jobs' runs follow each other closely.
    assert 0 < float(counter[1]) == pytest.approx(8 * seconds, abs=8 * 4)


def test_a_booking_is_recorded_and_changes_that_the_api_server_forgot_are_a_gap(
    sandbox, serve, tmp_path, ask, request
):
    build(sandbox)
    address = str(tmp_path / "history.db")
    terms = {"clusterQueue": "team", "flavor": objects.FLAVOR, "nodes": 2}
    period = {"start": datetime.now(UTC).isoformat(), "end": "2999-01-01T00:00:00Z"}
    head = {"apiVersion": "closeknit.dev/v1alpha1", "kind": "Booking"}
    sandbox.create(head | {"metadata": {"name": "launch"}, "spec": terms | period})
    sandbox.wait_until(lambda: sandbox.get("Booking", "launch").get("status", {}).get("nodes"))
    submit(sandbox, "train")
    sandbox.wait_running("train", 2)
    recorder = start_recorder(sandbox, address)
    request.addfinalizer(recorder.kill)
    until_recorded(sandbox, address, "train", lambda job: job.runs[-1].booking)

    def booked():
        return [
            each for each in ask("usage", "--database", address)["bookings"] if each["usedGPUHours"]
        ]

    (launch,) = sandbox.wait_until(booked, "the booking's use")
    assert launch["booking"] == "launch" and launch["bookedGPUHours"] >= launch["usedGPUHours"]
    assert recorder.terminate() == 0
    sandbox.delete("Job", "train")
    sandbox.wait_until(lambda: not sandbox.list("Workload"), "its Workload to go")
    sandbox.restart_api_server()  # That empties the history of its watches.
    recorder.start()
    train = until_recorded(sandbox, address, "train", has_ended)
    assert (train.outcome, train.runs[0].end_unseen) == ("Deleted", True)
    gap, unseen = ask("usage", "--database", address)["warnings"]
    assert "may be missing" in gap and "were not seen (1 in all)" in unseen
