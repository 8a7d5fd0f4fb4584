"""`helm upgrade` from the released version, under running and waiting jobs."""

from harness.cluster import condition, is_true, wait_until
from harness.site import JOBS, lives


def test_an_upgrade_restarts_no_pod_and_keeps_the_line(old_release, bare_site):
    site = bare_site
    site.uninstall()
    site.helm_install(*old_release)
    site.make_queue(gpus=4)
    before = {name: site.run(site.job(name)) for name in ("first", "second")}
    site.cluster.create(site.job("waiting"))
    wait_until(lambda: condition(site.workload("waiting"), "QuotaReserved"), "a reason to wait")
    admissions = {name: site.workload(name)["status"]["admission"] for name in before}

    site.helm_install()
    leader = wait_until(site.leader, "a new leader")
    assert leader["spec"]["containers"][0]["image"] == site.image
    assert not is_true(site.workload("waiting"), "Admitted")
    assert lives(site.pods("first")) == lives(before["first"])

    # Once the new version has admitted a job, it has read all that the old one left.
    site.cluster.delete("Job", "first", JOBS)
    site.wait_running("waiting")
    assert lives(site.pods("second")) == lives(before["second"])
    assert site.workload("second")["status"]["admission"] == admissions["second"]
    assert not is_true(site.workload("second"), "Evicted")
