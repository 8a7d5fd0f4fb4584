import os
import re

import pytest
from confined import Confined
from hall import CLUSTER, EXAMPLES, FOREIGN, ONLY_STAND_INS, SWEEP, Hall, crd
from real_operators import RealOperators, is_isolated

from closeknit.apis import kinds
from closeknit.sandbox import objects

pytest.register_assert_rewrite(
    "late_pods", "lifecycles", "more_kinds", "operator_quirks", "resizing"
)

OPERATORS = os.environ.get("CLOSEKNIT_OPERATORS")


def furnish(sandbox):
    sandbox.install_crds()
    urgent = objects.kueue("WorkloadPriorityClass", "urgent", value=100)
    sandbox.apply(CLUSTER.read_text(), urgent)
    kinds.use_in_house([SWEEP.description])  # For the installation's rights and guards.
    return sandbox.serve(f"--job-kinds={EXAMPLES / 'in-house.yaml'}")


@pytest.fixture(autouse=True)
def no_in_house_kinds_afterwards():
    yield
    kinds.use_in_house([])


@pytest.fixture(scope="session")
def with_real_operators(binaries):
    if not is_isolated():
        pytest.fail("real operators need a network namespace; run `make operators`")
    with Confined() as sandbox:
        serve = furnish(sandbox)
        sandbox.apply(map(crd, (kinds.POD_GROUP, *ONLY_STAND_INS)))
        yield Hall(sandbox, serve, RealOperators(sandbox, OPERATORS))


@pytest.fixture(scope="module")
def with_stand_ins(session_sandbox):
    """One controller, with only its installed rights, that started before the kinds' CRDs came."""
    sandbox = session_sandbox
    serve = furnish(sandbox)
    crds = sandbox.apply(map(crd, FOREIGN))
    yield Hall(sandbox, serve)
    for each in crds:
        sandbox.delete(each["kind"], each["metadata"]["name"])
    gone = {kind.group for kind in FOREIGN}
    sandbox.wait_until(lambda: not gone & {each.group for each in sandbox.discover()}, timeout=120)
    sandbox.reset()


@pytest.fixture
def built(request, binaries):
    built = request.getfixturevalue("with_real_operators" if OPERATORS else "with_stand_ins")
    yield built
    if not OPERATORS:
        return
    built.real_operators.dashboard.job_status = "RUNNING"
    logged = built.real_operators.new_log_lines()
    errors = [line for line in logged if re.search(r'ERROR|"error","ts"|: E\d', line)]
    errors = [line for line in errors if not re.search("not found|has been modified", line)]
    print(*(line[:500] for line in errors[-10:]), sep="\n")
    assert not [line for line in logged if "ValidatingAdmissionPolicy 'closeknit" in line]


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
