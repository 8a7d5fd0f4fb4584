import pytest

pytest.register_assert_rewrite("stagehand")

from stagehand import Stage  # noqa: E402


@pytest.fixture
def stage(sandbox):
    """The sandbox, audited afterwards for double bookings and for failures in the log."""
    made = Stage(sandbox)
    yield made
    log = made.serve.process.output(300) if made.serve else ""
    print(log)
    made.audit()
    assert "Traceback" not in log
