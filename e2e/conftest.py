"""The end-to-end suite's options and fixtures. docs/e2e.md says how to run it."""

from contextlib import ExitStack
from pathlib import Path

import pytest
from harness import images
from harness.cluster import Cluster
from harness.isolation import check_machine
from harness.local_cluster import local_cluster, work_folder
from harness.prepare import RELEASED, build_images
from harness.site import Site, objections

from closeknit.sandbox import SandboxError, Unavailable

ORDER = {"test_upgrade.py": -1, "test_uninstall.py": 1, "test_migrate.py": 2, "test_suite.py": 3}
"""Tests that need a cluster without closeknit go at the ends, so that it is seldom installed."""


def pytest_addoption(parser):
    add = parser.getgroup("end-to-end suite").addoption
    add("--kubeconfig", type=Path, help="A disposable cluster to use, in place of a local one.")
    add("--image", help="With --kubeconfig: this checkout's image, as the cluster knows it.")
    add("--old-image", help=f"With --kubeconfig: the image of commit {RELEASED}, to upgrade from.")
    add("--kueue-program", type=Path, help="Kueue's statically linked manager, to move from.")
    add("--kueue-manifests", type=Path, help="The manifests that install that Kueue.")


def pytest_configure(config):
    config.addinivalue_line("markers", "long: left out of the part that .ci/run runs")
    options = config.option
    if bool(options.kubeconfig) != bool(options.image) or (options.old_image and not options.image):
        raise pytest.UsageError("a cluster of your own takes both --kubeconfig and --image")
    if bool(options.kueue_program) != bool(options.kueue_manifests):
        raise pytest.UsageError("the real Kueue takes both --kueue-program and --kueue-manifests")
    for path in (options.kubeconfig, options.kueue_program, options.kueue_manifests):
        if path and not path.is_file():
            raise pytest.UsageError(f"there is no file {path}")


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: ORDER.get(item.path.name, 0))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.failed and (site := item.funcargs.get("session_site")):
        report.sections.append(("The cluster", site.report()))
    return report


@pytest.fixture(scope="session")
def old_release(request, session_site):
    """The released chart and the name of its image. A local cluster is given that image."""
    options = request.config.option
    if options.kubeconfig and not options.old_image:
        pytest.skip("upgrading a cluster of your own takes --old-image")
    try:
        chart = images.source_at(RELEASED) / "charts" / "closeknit"
    except Unavailable as error:
        pytest.skip(str(error))
    return chart, options.old_image or images.name_of(RELEASED)


@pytest.fixture(scope="session")
def session_site(request):
    options = request.config.option
    with ExitStack() as cleanup:
        if options.kubeconfig:
            cluster = cleanup.enter_context(Cluster(options.kubeconfig.absolute()))
            _refuse_unless_disposable(cluster)
            site = Site(cluster, options.image)
            if not site.workers:
                pytest.exit("the cluster has no node that is ready and untainted", 2)
            cleanup.callback(site.give_back)
        else:
            try:
                check_machine()
            except Unavailable as error:
                pytest.skip(f"{error}; docs/e2e.md says how to use a cluster such as kind")
            cleanup.enter_context(work_folder())
            upgrades = any("old_release" in item.fixturenames for item in request.session.items)
            built = build_images(released=upgrades, kueue_program=options.kueue_program)
            site = Site(cleanup.enter_context(local_cluster(built)), built[0].name)
        site.mend_nodes()
        yield site


def _refuse_unless_disposable(cluster):
    try:
        found = objections(cluster)
    except (SandboxError, OSError) as error:
        pytest.exit(f"cannot read the cluster of {cluster.kubeconfig}: {error}", 2)
    if found:
        more = f", and {len(found) - 5} more" if len(found) > 5 else ""
        pytest.exit(
            f"refusing a cluster that is not disposable: it has {', '.join(found[:5])}{more}", 2
        )


@pytest.fixture
def bare_site(session_site):
    """The cluster, with or without closeknit. Its nodes are mended and its jobs deleted after."""
    yield session_site
    session_site.mend_nodes()
    session_site.clear_jobs()


@pytest.fixture
def site(bare_site):
    """The cluster, with this checkout's chart installed and a queue that has all of its GPUs."""
    bare_site.ensure_installed()
    bare_site.make_queue(gpus=4 * len(bare_site.workers))
    return bare_site


@pytest.fixture
def machines(session_site):
    """The nodes by name, for a test that cuts their power or gives them files."""
    return session_site.cluster.machines or pytest.skip("this takes nodes that the suite started")
