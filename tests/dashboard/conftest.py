import os
import platform
import shutil
import subprocess
from pathlib import Path

import pytest
from playwright.sync_api import expect

pytest.register_assert_rewrite("monitoring")
expect.set_options(timeout=60_000)


@pytest.fixture
def lax_page(page):
    """A page where the server may refuse a request, which Chromium logs as an error."""
    opened, errors = page.context.browser.new_page(), []
    opened.on("pageerror", errors.append)
    yield opened
    assert not errors


@pytest.fixture(scope="session")
def promtool(tmp_path_factory):
    """Runs promtool: the one on PATH, or else Debian's, unpacked into the cache on first use."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "closeknit"
    program = Path(shutil.which("promtool") or cache / f"promtool-{platform.machine()}")
    if not program.exists():
        try:
            _unpack_promtool(tmp_path_factory.mktemp("apt"), program)
        except (OSError, subprocess.CalledProcessError) as error:
            cause = getattr(error, "stderr", None) or error
            (pytest.fail if os.environ.get("CI") else pytest.skip)(f"no promtool: {cause}")

    def run(*arguments, stdin=""):
        done = subprocess.run([program, *arguments], input=stdin, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr

    return run


def _unpack_promtool(folder, program):
    """Installing the package would need root, and would start a Prometheus server."""

    def call(*command):
        return subprocess.run(command, cwd=folder, check=True, capture_output=True, text=True)

    (folder / "lists/partial").mkdir(parents=True)
    private = [f"-oDir::State::Lists={folder}/lists", f"-oDir::Cache={folder}"]
    call("apt-get", *private, "update")
    try:
        call("apt-get", *private, "download", "promtool")
    except subprocess.CalledProcessError:  # Before Debian 13 it comes with the server.
        call("apt-get", *private, "download", "prometheus")
    call("dpkg-deb", "--extract", *folder.glob("*.deb"), ".")
    program.parent.mkdir(parents=True, exist_ok=True)
    partial = program.with_suffix(f".{os.getpid()}")
    shutil.copy(folder / "usr/bin/promtool", partial)
    partial.replace(program)
