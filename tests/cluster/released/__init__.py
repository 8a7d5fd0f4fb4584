"""The first release: its program, and the files that it wrote. README.md describes them."""

import json
import subprocess
import sys
from base64 import b64encode
from contextlib import closing
from datetime import UTC, datetime
from http.client import HTTPConnection
from pathlib import Path
from unittest import mock

import yaml

from closeknit.sandbox.processes import LOOPBACK

COMMIT = "6ed6f3b"
FOLDER = Path(__file__).parent


def unpack(folder):
    """The command that runs the release's `closeknit`, or None where git lacks its commit."""
    archive = folder / "release.tar"
    export = ["git", "archive", f"--output={archive}", COMMIT, "src"]
    try:
        subprocess.run(export, cwd=FOLDER.parents[2], capture_output=True, check=True)
    except (FileNotFoundError, subprocess.CalledProcessError):
        return None
    subprocess.run(["tar", "-xf", archive], cwd=folder, check=True)
    first = f"import sys; sys.path.insert(0, {str(folder / 'src')!r})"
    # Only the release has this package, so today's code cannot be run by mistake.
    run = "import closeknit.manifests, closeknit.cli; closeknit.cli.main()"
    return sys.executable, "-c", f"{first}; {run}"


def serve(stage, command):
    """Start it under its own admission policies, as it would try to restore those."""
    stage.sandbox.install()
    printed = subprocess.run([*command, "manifests"], capture_output=True, check=True).stdout
    install_policies(stage.sandbox, yaml.load_all(printed, yaml.CSafeLoader))
    with mock.patch("closeknit.sandbox.serve.CLOSEKNIT", command):
        stage.start()


def install_policies(sandbox, installation):
    sandbox.apply(each for each in installation if "AdmissionPolicy" in each["kind"])


def restore(sandbox, name):
    """Put a file's objects into etcd, while the controllers that would react are stopped."""
    saved = [json.loads(line) for line in (FOLDER / name).read_text().splitlines()]
    sandbox.controller_manager.kill()
    with closing(HTTPConnection(LOOPBACK, sandbox.plane._etcd_port, timeout=60)) as etcd:
        for each in saved:
            # A pod that was deleted long ago would rightly be given up on as stuck.
            if "deletionTimestamp" in each["metadata"]:
                each["metadata"]["deletionTimestamp"] = f"{datetime.now(UTC):%FT%TZ}"
            entry = {"key": _key(sandbox.resource(each["kind"]), each), "value": json.dumps(each)}
            encoded = {field: b64encode(text.encode()).decode() for field, text in entry.items()}
            etcd.request("POST", "/v3/kv/put", json.dumps(encoded))
            reply = etcd.getresponse()
            answer = reply.read()
            assert reply.status == 200, answer
    sandbox.controller_manager.start()
    return saved


def _key(resource, obj):
    group = resource.group if "." in resource.group else None
    plural = "minions" if resource.kind == "Node" else resource.plural
    parts = ("/registry", group, plural, obj["metadata"].get("namespace"), obj["metadata"]["name"])
    return "/".join(filter(None, parts))
