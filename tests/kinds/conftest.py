import pytest
from hall import CLUSTER, FOREIGN, Hall, crd

from closeknit.sandbox import objects

pytest.register_assert_rewrite("late_pods")


@pytest.fixture(scope="module")
def built(session_sandbox):
    """One controller, with only its installed rights, that started before the kinds' CRDs came."""
    sandbox = session_sandbox
    sandbox.install_crds()
    urgent = objects.kueue("WorkloadPriorityClass", "urgent", value=100)
    sandbox.apply(CLUSTER.read_text(), urgent)
    serve = sandbox.serve()
    crds = sandbox.apply(map(crd, FOREIGN))
    yield Hall(sandbox, serve)
    for each in crds:
        sandbox.delete(each["kind"], each["metadata"]["name"])
    gone = {kind.group for kind in FOREIGN}
    sandbox.wait_until(lambda: not gone & {each.group for each in sandbox.discover()}, timeout=120)
    sandbox.reset()


@pytest.fixture
def hall(built, compare_with_plan):
    before = len(built.serve.process.output())
    yield built
    try:
        compare_with_plan(built.sandbox)
    finally:
        built.clear()
        log = built.serve.process.output()[before:]
        print(log[-4000:])
    assert "forbidden" not in log
