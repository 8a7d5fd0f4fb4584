"""The suite itself: where it skips, and what it does with a cluster that it is given."""

import sys

import pytest
from harness.programs import CHECKOUT, run
from harness.site import objections

from closeknit.install.crds import definitions
from closeknit.sandbox import SandboxError, objects

pytestmark = pytest.mark.long

SUITE = [
    sys.executable,
    "-m",
    "pytest",
    f"--config-file={CHECKOUT}/e2e/pytest.ini",
    CHECKOUT / "e2e",
]
HIDE_CGROUPS = 'mount -t tmpfs none /sys/fs/cgroup && exec "$@"'


@pytest.mark.parametrize(
    ("prefix", "lacking"),
    [
        (["unshare", "--user"], "root"),
        (["unshare", "--mount", "sh", "-c", HIDE_CGROUPS, "sh"], "cgroup v1"),
    ],
)
def test_it_skips_where_it_cannot_start_kubelets(machines, prefix, lacking):
    told = run(*prefix, *SUITE)
    assert f"starting real kubelets takes {lacking}" in told
    assert "passed" not in told


@pytest.fixture
def suite(machines, bare_site):
    """Runs the tests that match on the local cluster, as if it were a user's own."""
    cluster = bare_site.cluster
    given = [f"--kubeconfig={cluster.kubeconfig}", f"--image={bare_site.image}"]
    return lambda matching: cluster.run(*SUITE, *given, "-k", matching)


def test_it_refuses_a_cluster_that_has_closeknit(suite, site):
    replicas = site.replicas()
    with pytest.raises(SandboxError, match=r"not disposable.*the namespace closeknit-system"):
        suite("webhook")
    assert site.replicas() == replicas


def test_it_refuses_a_cluster_that_has_kueue_or_a_job(suite, bare_site):
    cluster = bare_site.cluster
    bare_site.give_back()
    crd = next(each for each in definitions() if each["spec"]["names"]["kind"] == "Workload")
    job = objects.job("theirs")
    job["spec"]["suspend"] = True
    for theirs, named in ((crd, "CRD workloads.kueue.x-k8s.io"), (job, "Job default/theirs")):
        cluster.create(theirs)
        with pytest.raises(SandboxError, match=f"not disposable: it has .*the {named}"):
            suite("webhook")
        assert not cluster.list("Node", labels=objects.RACK)
        cluster.kubectl("delete", theirs["kind"], theirs["metadata"]["name"])


def test_it_runs_on_an_empty_cluster_and_leaves_it_empty(suite, bare_site):
    cluster = bare_site.cluster
    bare_site.give_back()
    told = suite("whole_in_one_rack or kernels_log or leaders_node or upgrade")
    assert "2 passed, 2 skipped" in told
    assert "this takes nodes that the suite started" in told
    assert not objections(cluster)
    assert not cluster.list("Node", labels=objects.RACK)
    assert not cluster.find("ClusterRole", "closeknit")
