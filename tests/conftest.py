import functools
import gc
import itertools
import json
import logging
import os
import shutil
import sys
from pathlib import Path

import pytest
import typer.main
from agreement import assert_plan_agrees
from confined import Confined
from forking import Forked, ForkServer
from hypothesis import is_hypothesis_test, settings
from tracebacks import TRACEBACKS

from closeknit.cli import main
from closeknit.sandbox import Unavailable, ensure_binaries
from closeknit.sandbox.processes import NO_FSYNC, PROGRESS_INTERVAL, Process

settings.load_profile("ci")  # The same cases on every run, and no deadlines.
gc.set_threshold(10_000)  # The command line sets the same.

LONGEST = ("test_demo.py", "test_kinds_on_a_cluster.py")
HEAVY = {"binaries", "page", "postgres", "address", "url", "helm", "promtool", "shared"}
"""The fixtures that need another program, or the public data."""
SEARCHES = (
    "*/simulator/*",
    "*_histories.py",
    "*_properties.py",
    "*/engine/test_answers.py",
    "*/engine/test_long_line.py",
)
"""The files whose tests replay traces or search through many random cases."""
OBSERVED = (sys.executable, str(Path(__file__).with_name("observed.py")))
_PASSED = pytest.StashKey[bool]()


def pytest_itemcollected(item):
    """Marks as `slow` the tests that need a heavy fixture, and those that generate their cases."""
    generated = is_hypothesis_test(item.obj) or "seed" in item.fixturenames
    if generated or HEAVY & set(item.fixturenames) or any(map(item.path.match, SEARCHES)):
        item.add_marker("slow")


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    """Slow files go first, so that no worker begins one as the others run out of work."""
    on_a_cluster = {item.path for item in items if "binaries" in item.fixturenames}
    slow = {item.path for item in items if item.get_closest_marker("slow")}
    items.sort(
        key=lambda item: (
            item.path.name not in LONGEST,
            item.path not in on_a_cluster,
            item.path not in slow,
        )
    )


def pytest_collection_finish():
    gc.freeze()  # What is loaded by now stays, so the garbage collector need not look at it again.


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    result = yield
    item.stash[_PASSED] = True
    return result


@pytest.hookimpl(wrapper=True)
def pytest_runtest_teardown():
    """A traceback fails the test during which it was logged. Its fixtures' ends count too."""
    try:
        return (yield)
    finally:
        if found := TRACEBACKS.take():
            pytest.fail("\n\n".join(["closeknit logged a traceback.", *found]), pytrace=False)


@pytest.fixture(scope="session", autouse=True)
def _observe_closeknit():
    """Every sandbox's controllers answer `catch_up`, and its Python programs' logs are read."""
    start = Process.start
    # They take turns, so that a controller's successor or standby has its sets in another order.
    parents = (ForkServer(), ForkServer())
    turns = itertools.cycle(parents)

    def start_and_follow(process):
        if tuple(process._command[:2]) == OBSERVED and process.pid is None:
            process._child = Forked(next(turns), process._command[2:], process.log, process._group)
        else:
            start(process)
        if sys.executable in process._command:
            TRACEBACKS.follow(process.log)

    logging.getLogger("closeknit.health").addHandler(TRACEBACKS)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Process, "start", start_and_follow)
        patch.setattr("closeknit.sandbox.serve.CLOSEKNIT", OBSERVED)
        yield
    for parent in parents:
        parent.close()


@pytest.fixture(scope="session", autouse=True)
def _spare_needless_work():
    with pytest.MonkeyPatch.context() as patch:
        # No sandbox outlives a crash of the machine, and a busy disk would stall it for seconds.
        patch.setenv(NO_FSYNC, "true")
        # A report each second is most of an idle sandbox's work. See the `bookmarks` marker.
        patch.setenv(PROGRESS_INTERVAL, "10m")
        # The threads that NumPy starts would spin in each new process.
        patch.setenv("OPENBLAS_NUM_THREADS", "1")
        # Building the parser takes longer than most commands that run in process.
        patch.setattr(typer.main, "get_command", functools.cache(typer.main.get_command))
        yield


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
    with Confined() as running:
        yield running


@pytest.fixture
def sandbox_with_bookmarks(binaries, monkeypatch):
    """A sandbox of one test's own, in which the watch of a quiet kind keeps up with etcd."""
    monkeypatch.delenv(PROGRESS_INTERVAL)
    with Confined() as running:
        yield running


@pytest.fixture
def compare_with_plan(request):
    """Checks a sandbox at a test's end. A test that has failed leaves no cluster worth checking."""
    return lambda sandbox: request.node.stash.get(_PASSED, False) and assert_plan_agrees(sandbox)


@pytest.fixture
def sandbox(request, binaries, compare_with_plan):
    """The one sandbox that all tests share. After each, it is compared with `plan` and emptied."""
    own = request.node.get_closest_marker("bookmarks")
    running = request.getfixturevalue("sandbox_with_bookmarks" if own else "session_sandbox")
    yield running
    try:
        compare_with_plan(running)
    finally:
        running.reset()


@pytest.fixture
def serve(sandbox):
    """`closeknit serve`, ready, on `sandbox`. Its log is shown where the test fails."""
    controller = sandbox.serve()
    yield controller
    print(controller.process.output(200))
    controller.process.check()


@pytest.fixture
def page():
    """A page in real Chromium. Any script error or refused resource fails the test."""
    program = next(filter(None, map(shutil.which, ("chromium", "google-chrome"))), None)
    if program is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("there is no chromium on PATH")
    from playwright.sync_api import sync_playwright

    # Not shared between tests: while Playwright is open, asyncio.run cannot be used.
    with sync_playwright() as playwright:
        opened, errors = playwright.chromium.launch(executable_path=program).new_page(), []
        opened.on("pageerror", errors.append)
        opened.on("console", lambda message: message.type == "error" and errors.append(message))
        yield opened
    assert not errors


@pytest.fixture
def run(capsys):
    """A command, in process: its exit status, standard output and standard error."""

    def command(*args):
        with pytest.raises(SystemExit) as ended:
            main([str(arg) for arg in args])
        return ended.value.code, *capsys.readouterr()

    return command


@pytest.fixture
def saved(tmp_path):
    """Objects, or lists of them, as a new file."""
    numbers = itertools.count()

    def save(*objects):
        items = [one for each in objects for one in (each if isinstance(each, list) else [each])]
        path = tmp_path / f"input{next(numbers)}.json"
        path.write_text(json.dumps({"apiVersion": "v1", "kind": "List", "items": items}))
        return path

    return save


@pytest.fixture
def ask(run):
    """A command's JSON."""

    def answer(*args):
        status, out, err = run(*args, "-o", "json")
        assert (status, err) == (0, "")
        return json.loads(out)

    return answer
