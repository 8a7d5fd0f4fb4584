"""Removing closeknit as the docs say to."""

from harness.cluster import condition, wait_until
from harness.site import HOME, JOBS, lives


def test_running_jobs_go_on_and_waiting_ones_can_be_started_by_hand(site):
    cluster = site.cluster
    site.make_queue(gpus=2)
    running = site.run(site.job("running"))
    cluster.create(site.job("waiting"))
    wait_until(lambda: condition(site.workload("waiting"), "QuotaReserved"), "a reason to wait")

    cluster.closeknit("uninstall", "--apply")
    cluster.helm("uninstall", "closeknit", f"--namespace={HOME}")
    wait_until(lambda: not cluster.list("Pod", HOME), "closeknit's pods to go")
    assert not cluster.find("MutatingWebhookConfiguration", "closeknit")
    assert not cluster.find("ValidatingAdmissionPolicy", "closeknit-jobs")
    assert cluster.find("ClusterQueue", "team")
    assert cluster.get("Job", "waiting", JOBS)["spec"]["suspend"]

    def resume():
        return cluster.patch("Job", "waiting", {"spec": {"suspend": False}}, JOBS)

    # The API server takes up to a second to forget a policy.
    wait_until(resume, "the job to be let go", despite_errors=True)
    site.wait_running("waiting")
    assert lives(site.pods("running")) == lives(running)
