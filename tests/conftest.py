import os
from pathlib import Path

import pytest

from closeknit.sandbox import Sandbox, Unavailable, ensure_binaries


@pytest.fixture(scope="session", autouse=True)
def _hide_the_users_cluster(tmp_path_factory):
    """An empty kubeconfig stands in front of the user's own, for child processes too."""
    empty = tmp_path_factory.mktemp("kubeconfig") / "empty"
    empty.write_text("apiVersion: v1\nkind: Config\n")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("KUBECONFIG", str(empty))
        for name in ("KUBERNETES_SERVICE_HOST", "KUBERNETES_SERVICE_PORT", "KUBERNETES_MASTER"):
            patch.delenv(name, raising=False)
        yield


@pytest.fixture(scope="session")
def shared():
    """The folder of public data beside the checkout."""
    folder = Path(__file__).resolve().parents[2] / "shared"
    if not (folder / "data").is_dir():
        pytest.skip("there is no ../shared beside the checkout")
    return folder


@pytest.fixture(scope="session")
def binaries():
    """The control plane's programs. A test that starts a sandbox of its own asks for this."""
    try:
        return ensure_binaries()
    except Unavailable as error:
        if os.environ.get("CI"):
            raise
        pytest.skip(f"no sandbox: {error}")


@pytest.fixture(scope="session")
def session_sandbox(binaries):
    with Sandbox() as running:
        yield running


@pytest.fixture
def sandbox(session_sandbox):
    """The one sandbox that all tests share, emptied after each."""
    yield session_sandbox
    session_sandbox.reset()


@pytest.fixture
def serve(sandbox):
    """`closeknit serve`, ready, on `sandbox`. Its log is shown where the test fails."""
    controller = sandbox.serve()
    yield controller
    print(controller.process.output(200))
    controller.process.check()
