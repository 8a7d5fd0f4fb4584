"""Nodes that lose power, are cut off or are drained, under running jobs."""

import time

import pytest
from harness.cluster import condition, is_ready, is_true, wait_until
from harness.site import JOBS, lives, node_of

from closeknit.sandbox import objects


def test_the_standby_takes_over_when_the_leaders_node_loses_power(machines, site):
    cluster = site.cluster
    site.make_queue(gpus=4)
    running = site.run(site.job("running"))
    site.run(site.job("ending"))
    cluster.create(site.job("waiting"))
    leader = wait_until(site.leader, "a leader")
    assert len({node_of(pod) for pod in site.replicas()}) == 2

    machines[node_of(leader)].power_off()
    cut = time.monotonic()
    cluster.delete("Job", "ending", JOBS)
    site.wait_running("waiting")
    print(f"A waiting job ran {time.monotonic() - cut:.0f} s after the leader's node lost power.")
    assert node_of(site.leader()) != node_of(leader)

    # Until Kubernetes sees that the node has gone, the Service still sends calls to its replica.
    wait_until(lambda: len(site.replicas()) == 1, "the lost replica to be unready")
    print(f"Its replica left the Service after {time.monotonic() - cut:.0f} s.")
    cluster.delete("Job", "waiting", JOBS)
    wait_until(lambda: cluster.apply(site.job("new")), "a submission", despite_errors=True)
    site.wait_running("new")
    assert lives(site.pods("running")) == lives(running)


@pytest.mark.long
def test_nothing_is_evicted_when_every_node_is_cut_off_at_once(machines, site):
    cluster = site.cluster
    patience = 20  # Longer than the 10 s over which the nodes' last heartbeats are spread.
    cluster.apply(objects.policy(health={"unreadyAfter": f"{patience}s"}))
    # One job could be swapped, and the other would be requeued whole.
    fragile = site.job("fragile", gpus=4)
    fragile["spec"]["backoffLimit"] = 0
    before = {
        job["metadata"]["name"]: site.run(job) for job in (site.job("train", gpus=4), fragile)
    }

    for machine in machines.values():
        machine.cut_off_kubelet()
    wait_until(lambda: not any(map(is_ready, cluster.list("Node"))), "every node to be unready")
    time.sleep(2 * patience)
    assert wait_until(site.leader, "a leader")
    site.mend_nodes()
    wait_until(lambda: len(site.replicas()) == 2, "both replicas")
    time.sleep(patience / 2)

    for name, pods in before.items():
        assert lives(site.wait_running(name)) == lives(pods)
        assert not condition(site.workload(name), "Evicted")
        assert not site.workload(name)["status"].get("closeknit", {}).get("swaps")
        assert "WaitingForNode" not in site.events(name)


@pytest.mark.long
def test_draining_a_jobs_rack_finishes_and_the_job_moves_without_failing(site):
    if len(site.workers) < 4:
        pytest.skip("two racks take four nodes")
    # More pods than the default backoffLimit of 6, so evicting them one by one would fail the Job.
    before = site.run(site.job("train", pods=8, required=objects.RACK))
    rack = site.rack_of(node_of(before[0]))

    began = time.monotonic()
    site.cluster.kubectl(
        "drain",
        f"--selector={objects.RACK}={rack}",
        "--ignore-daemonsets",
        "--delete-emptydir-data",
        "--timeout=4m",
    )
    drained = time.monotonic() - began
    after = site.wait_running("train", avoiding=tuple(map(node_of, before)))
    moved = time.monotonic() - began
    print(f"The drain took {drained:.0f} s, and the job ran again after {moved:.0f} s.")
    assert rack not in {site.rack_of(node_of(pod)) for pod in after}
    assert not is_true(site.cluster.get("Job", "train", JOBS), "Failed")
