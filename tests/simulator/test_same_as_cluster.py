"""One trace, played on the simulator and on a real control plane."""

from itertools import groupby

from replaying import PREEMPTS, hall, row

from closeknit.sandbox import objects
from closeknit.sandbox.objects import RACK

INDEX = "batch.kubernetes.io/job-completion-index"
JOBS = {
    # submit, duration, pods, GPUs a pod, priority, topology
    "small": (0, 500, 1, 1, 100, {"required": RACK}),
    "pair": (10, 100, 2, 4, 100, {"required": RACK}),
    "halves": (20, 600, 3, 2, 0, {"required": RACK}),
    "waits": (30, 100, 2, 4, 0, {"required": RACK}),
    "urgent": (300, 100, 5, 4, 100, {"preferred": RACK}),
}


def test_the_cluster_places_every_pod_where_the_simulator_did(desk, sandbox, serve):
    high = objects.kueue("WorkloadPriorityClass", "high", value=100)
    policy = objects.policy(reservation={"enabled": False}, linkRates=[{"preset": "gb200-nvl72"}])
    cluster = [*hall(2, 3, **PREEMPTS), high, policy]
    rows = [row(name, *sizes, priority=p, **level) for name, (*sizes, p, level) in JOBS.items()]
    figures, events = desk.replay(cluster, rows)
    assert figures.evictions == 1 and figures.delay_by_size["8-15"].max_hours > 0
    sandbox.apply(cluster)
    sandbox.wait_until(lambda: sandbox.get("LocalQueue", "q").get("status"), "the queue")

    def placements():
        found = {}
        for name in JOBS:
            pods = [pod for pod in sandbox.pods(name) if pod["status"]["phase"] == "Running"]
            pods.sort(key=lambda pod: int(pod["metadata"]["labels"][INDEX]))
            found |= {name: [pod["spec"]["nodeName"] for pod in pods]} if pods else {}
        return found

    expected = {}
    for time, moment in groupby(events, key=lambda event: event["time"]):
        for event in moment:
            name = event["job"]
            expected.pop(name, None)
            if event["event"] == "submit":
                sandbox.create(manifest(name))
            elif event["event"] == "finish":
                sandbox.kubelet.finish_job(name)
            elif event["event"] == "start":
                expected[name] = event["nodes"]
        sandbox.wait_until(lambda: placements() == expected, f"{expected}, as at {time}")
        sandbox.wait_until(lambda: len(holding(sandbox)) == len(expected), "finished Workloads")
        if "urgent" in expected:
            check_bandwidth(
                sandbox, next(e for e in events if e.get("nodes") == expected["urgent"])
            )
    dumped = desk.experiment(cluster, sandbox.kubectl("get", "jobs,workloads", "-o", "yaml")).jobs
    assert {job.gang.name: (job.gang.gpus, job.gang.priority) for job in dumped} == {
        name: (pods * gpus, priority) for name, (_, _, pods, gpus, priority, _) in JOBS.items()
    }


def manifest(name):
    *_, pods, gpus, priority, level = JOBS[name]
    return objects.job(
        name, pods, queue="q", gpus=gpus, priority_class="high" if priority else None, **level
    )


def holding(sandbox):
    """The statuses of admitted, unfinished Workloads, by job."""
    found = {}
    for workload in sandbox.list("Workload"):
        status = workload.get("status", {})
        true = {each["type"] for each in status.get("conditions", []) if each["status"] == "True"}
        if "Admitted" in true and "Finished" not in true:
            found[workload["metadata"]["ownerReferences"][0]["name"]] = status
    return found


def check_bandwidth(sandbox, start):
    """The Workload and its event give the simulator's estimate."""
    speed = holding(sandbox)["urgent"]["closeknit"]["bandwidth"]
    assert (speed["slowestLinkGBps"], speed["allReduceGBps"]) == (50, start["allReduceGBps"])
    sandbox.wait_until(
        lambda: any(speed["message"] in event["message"] for event in sandbox.list("Event")),
        "an event with the estimate",
    )
