"""The commands of the tutorial and of each guide, taken from the pages and run on one sandbox."""

import os
import sysconfig
from pathlib import Path

import pytest
from kueue_double import Kueue
from kueue_installation import install_kueue, playing_the_pods
from stagehand import Stage, uids
from walkthrough import follow

from closeknit.sandbox import Sandbox, Unavailable, objects
from closeknit.sandbox.binaries import HELM, ensure_bundle

ROOT = Path(__file__).resolve().parents[2]
DOCS = ROOT / "docs"
IMAGE = "example.com/closeknit:new"
OWN_SET_UP = ("install", "kueue")
GUIDES = sorted(page.stem for page in DOCS.glob("guides/*.md") if page.stem not in OWN_SET_UP)


@pytest.fixture(scope="module")
def cluster(binaries):
    """The tests share it in this order: Helm wants no CRDs there, and Kueue leaves its webhooks."""
    with Sandbox() as sandbox:
        yield sandbox


@pytest.fixture(scope="module")
def controller(cluster):
    return cluster.serve()


@pytest.fixture
def read(cluster, tmp_path):
    """Follows a page from a folder that looks like a clone."""
    for name in ("examples", "charts"):
        (tmp_path / name).symlink_to(ROOT / name)

    def page(path, *programs):
        folders = (*programs, cluster.kubectl_path.parent, sysconfig.get_path("scripts"))
        search = os.pathsep.join(map(str, (*folders, os.environ["PATH"])))
        own = {"PATH": search, "HOME": str(tmp_path), "IMAGE": IMAGE}
        follow(DOCS / path, tmp_path, cluster.processes.environment | own)

    return page


def test_install_and_upgrade(cluster, read):
    try:
        helm = ensure_bundle(HELM)
    except Unavailable as error:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"no helm: {error}")
    cluster.create_all(objects.racks([1], nodes=3))
    try:
        read("guides/install.md", helm)
        assert not cluster.list("Deployment", "closeknit-system")
        assert cluster.find("PersistentVolumeClaim", "closeknit-recorder", "closeknit-system")
    finally:
        cluster.reset()


def test_the_tutorial(controller, read):
    read("tutorial.md")


@pytest.mark.parametrize("guide", GUIDES)
def test_a_guide_works_on_the_tutorials_cluster_and_leaves_it_empty(
    cluster, controller, read, guide
):
    if not cluster.list("LocalQueue"):
        cluster.apply(*(path.read_text() for path in sorted(ROOT.glob("examples/nvl72/[12]-*"))))
    read(f"guides/{guide}.md")
    cluster.wait_until(lambda: not cluster.list("Pod"), "the guide's pods to go")
    assert [each["metadata"]["name"] for each in cluster.list("ClusterQueue")] == ["training"]


def test_move_from_kueue(cluster, read):
    cluster.reset()
    stage = Stage(cluster)
    stage.build(nodes=1, start=False)
    running = uids(Kueue(cluster).run("running", ["r01-n01"]))
    install_kueue(cluster)
    with playing_the_pods(stage):
        read("guides/kueue.md")
    assert stage.serve, "closeknit was never installed"
    assert not cluster.find("Deployment", "closeknit", "closeknit-system")
    assert uids(cluster.wait_running("running", 1)) == running
