"""Installing the control plane, from a small conda channel in a folder."""

import hashlib
import io
import json
import subprocess
import sys
import tarfile

import pytest

from closeknit.sandbox import Unavailable, ensure_binaries
from closeknit.sandbox.binaries import BIN_VARIABLE, CHANNEL_VARIABLE, ETCD, KUBERNETES, PROGRAMS

PACKAGES = {
    "etcd": (ETCD, ["etcd", "etcdctl"]),
    "kubernetes-client": (KUBERNETES, ["kubectl"]),
    "kubernetes-server": (KUBERNETES, [name for name in PROGRAMS if name.startswith("kube-")]),
}


def publish(folder, name, version, programs):
    index = {"name": name, "version": version, "build": "0", "build_number": 0, "subdir": "noarch"}
    paths = [f"bin/{program}" for program in programs]
    files = {"info/index.json": json.dumps(index), "info/files": "\n".join(paths)}
    archive = folder / f"{name}-{version}-0.tar.bz2"
    with tarfile.open(archive, "w:bz2") as tar:
        for path, text in (files | dict.fromkeys(paths, "#!/bin/sh\n")).items():
            entry = tarfile.TarInfo(path)
            entry.size, entry.mode = len(text), 0o755
            tar.addfile(entry, io.BytesIO(text.encode()))
    return archive.name, {**index, "sha256": hashlib.sha256(archive.read_bytes()).hexdigest()}


@pytest.fixture(autouse=True)
def channel(tmp_path, monkeypatch):
    folder = tmp_path / "channel" / "noarch"
    folder.mkdir(parents=True)
    packages = dict(publish(folder, name, *rest) for name, rest in PACKAGES.items())
    (folder / "repodata.json").write_text(json.dumps({"packages": packages}))
    monkeypatch.setenv(CHANNEL_VARIABLE, folder.parent.as_uri())
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.delenv(BIN_VARIABLE, raising=False)
    return folder


def names(folder):
    return sorted(path.name for path in folder.iterdir())


def test_concurrent_first_uses_install_once():
    script = "from closeknit.sandbox import ensure_binaries; print(ensure_binaries())"
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    users = [subprocess.Popen([sys.executable, "-c", script], **pipes) for _ in range(3)]
    folders, notes = zip(*(user.communicate() for user in users), strict=True)
    assert [user.returncode for user in users] == [0, 0, 0]
    assert "".join(notes).count("Installing") == 1
    assert set(folders) == {f"{ensure_binaries()}\n"}
    assert names(ensure_binaries()) == sorted(PROGRAMS)


def test_a_failed_install_leaves_nothing_that_passes_for_a_good_one(channel, tmp_path):
    [archive] = channel.glob("etcd-*")
    whole = archive.read_bytes()
    archive.write_bytes(whole[:40])
    with pytest.raises(Unavailable, match="cannot install Kubernetes"):
        ensure_binaries()
    archive.write_bytes(whole)
    (tmp_path / "cache/closeknit/staging/prefix/bin/etcd").mkdir(parents=True, exist_ok=True)
    assert (ensure_binaries() / "etcd").read_text() == "#!/bin/sh\n"
    assert "staging" not in names(tmp_path / "cache/closeknit")


def test_a_damaged_cache_is_mended():
    (ensure_binaries() / "kubectl").unlink()
    assert names(ensure_binaries()) == sorted(PROGRAMS)


def test_the_extra_is_needed_only_to_install(monkeypatch, tmp_path):
    installed = ensure_binaries()
    monkeypatch.setitem(sys.modules, "rattler", None)
    assert ensure_binaries() == installed
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "another"))
    with pytest.raises(Unavailable, match=r"`sandbox` extra.*pip install py-rattler"):
        ensure_binaries()


def test_a_folder_of_ones_own_must_be_complete(monkeypatch, tmp_path):
    monkeypatch.setenv(BIN_VARIABLE, str(tmp_path))
    with pytest.raises(Unavailable, match="lacks etcd, kube-apiserver"):
        ensure_binaries()
