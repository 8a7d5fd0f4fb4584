"""Builds the Dockerfile into image archives, with no container engine and no registry."""

import hashlib
import os
import re
import shutil
from pathlib import Path
from typing import NamedTuple

from closeknit.sandbox import SandboxError, Unavailable
from closeknit.sandbox.binaries import ensure_bundle
from harness.programs import BUILDAH, CHECKOUT, WORK, run, unpack_debian_packages

PAUSE = "localhost/pause:1"
KUEUE = "localhost/kueue:1"

_FOLDER = WORK / "images"
_BASE = "localhost/base:1"
_BASE_PACKAGES = (
    "base-files",
    "dash",
    "coreutils",
    "libstdc++6",
    "python-is-python3",
    "python3-pip",
    "python3-venv",
)
_INPUTS = ("Dockerfile", "pyproject.toml", "constraints.txt", "README.md", "src/**/*")
# Buildah's own default limits are more than root may have inside a container or a small machine.
_BUILD_OPTIONS = (
    "--isolation=chroot",
    "--pull=never",
    "--ulimit=nofile=4096",
    "--ulimit=nproc=4096",
)
_HIDE_CACHES = 'mount -t tmpfs none /var/lib && mount -t tmpfs none /var/cache && exec "$@"'
_PIP_SETTINGS = ("/etc/ssl/certs/ca-certificates.crt", "/etc/pip.conf")
"""Lent to the build, so that its pip reaches the index that the machine's pip does."""


class Image(NamedTuple):
    name: str
    archive: Path


def pause_image() -> Image:
    """The image of a pod's first container, which only holds its namespaces."""
    image = Image(PAUSE, _FOLDER / "pause.tar")
    if not image.archive.exists():
        _make_base()
        container = _buildah("from", _BASE)
        _buildah("config", '--entrypoint=["sleep", "infinity"]', container)
        _buildah("commit", "--rm", container, image.name)
        _save(image)
    return image


def kueue_image(program: Path) -> Image:
    """An image that holds only the given program, where Kueue's manifests expect it."""
    image = Image(KUEUE, _FOLDER / "kueue.tar")
    container = _buildah("from", "scratch")
    _buildah("copy", "--chmod=755", container, program.absolute(), "/manager")
    _buildah("config", "--user=65532:65532", container)
    _buildah("commit", "--rm", container, image.name)
    _save(image)
    _buildah("rmi", image.name)
    return image


def name_of(tag: str) -> str:
    return f"localhost/closeknit:{tag}"


def build(source: Path, tag: str) -> Image:
    """The image of a source tree's Dockerfile. It is built again only if the source has changed."""
    image = Image(name_of(tag), _FOLDER / f"{tag}-{_digest(source)}.tar")
    if not image.archive.exists():
        pause_image()
        for stale in _FOLDER.glob(f"{tag}-*.tar"):
            stale.unlink()
        # A small Debian with Python stands in for the base image, which would need a registry.
        bases = set(re.findall(r"(?m)^FROM (\S+)", (source / "Dockerfile").read_text()))
        _buildah("tag", _BASE, *(f"localhost/{base}" for base in bases))
        lent = [f"--volume={path}:{path}:ro" for path in _PIP_SETTINGS if Path(path).exists()]
        _buildah("build", *_BUILD_OPTIONS, *lent, f"--tag={image.name}", source)
        _save(image)
        _buildah("rmi", image.name)
    return image


def source_at(commit: str) -> Path:
    """The project's source at an earlier commit."""
    folder = WORK / commit
    if not folder.exists():
        staging, archive = WORK / "staging", WORK / "source.tar"
        WORK.mkdir(parents=True, exist_ok=True)
        try:
            run("git", "-C", CHECKOUT, "archive", f"--output={archive}", commit)
        except (SandboxError, FileNotFoundError) as error:
            raise Unavailable(f"git does not have the commit {commit}: {error}") from None
        shutil.rmtree(staging, ignore_errors=True)
        shutil.unpack_archive(archive, staging, filter="data")
        archive.unlink()
        staging.rename(folder)
    return folder


def _make_base() -> None:
    shutil.rmtree(_FOLDER, ignore_errors=True)
    _FOLDER.mkdir(parents=True)
    unpack_debian_packages(root := WORK / "staging", *_BASE_PACKAGES)
    (root / "etc/passwd").write_text("root:x:0:0:root:/root:/bin/sh\n")
    container = _buildah("from", "scratch")
    _buildah("add", container, root, "/")
    _buildah("config", "--env=PATH=/usr/local/bin:/usr/bin:/bin", container)
    _buildah("commit", "--rm", container, _BASE)
    shutil.rmtree(root)


def _digest(source: Path) -> str:
    digest = hashlib.sha256()
    for path in sorted(path for pattern in _INPUTS for path in source.glob(pattern)):
        if path.is_file() and "__pycache__" not in path.parts:
            digest.update(bytes(path.relative_to(source)) + b"\0" + path.read_bytes())
    return digest.hexdigest()[:12]


def _save(image: Image) -> None:
    partial = _FOLDER / "partial"
    partial.unlink(missing_ok=True)
    _buildah("push", image.name, f"docker-archive:{partial}:{image.name}")
    partial.rename(image.archive)


def _buildah(*arguments: str | Path) -> str:
    """It runs in a mount namespace of its own, and its caches in /var go with that."""
    programs = ensure_bundle(BUILDAH)
    policy = programs.parent / "etc/containers/policy.json"
    command, *rest = arguments
    if command in ("from", "commit", "build", "push"):
        rest.insert(0, f"--signature-policy={policy}")
    return run(
        *(
            "unshare",
            "--mount",
            "sh",
            "-c",
            _HIDE_CACHES,
            "sh",
            programs / "buildah",
            "--storage-driver=overlay",
        ),
        *(f"--root={_FOLDER / 'storage'}", f"--runroot={_FOLDER / 'run'}", command, *rest),
        env={**os.environ, "CONTAINERS_HELPER_BINARY_DIR": str(programs.parent / "lib/podman")},
    ).strip()
