import pytest

pytest.register_assert_rewrite("stagehand")

from stagehand import Stage  # noqa: E402


@pytest.fixture
def stage(sandbox):
    """The sandbox, audited afterwards for double bookings."""
    made = Stage(sandbox)
    yield made
    print(made.serve.process.output(300) if made.serve else "")
    made.audit()
