import json
import os
import sys
from pathlib import Path

import pytest

from closeknit.cli.kubectl import complete, plugin

NVL72 = str(Path(__file__).parents[2] / "examples" / "nvl72")


@pytest.mark.parametrize(("flags", "jobs"), [(["-n", "team"], 0), (["--namespace=team", "-A"], 5)])
def test_kubectls_flags_may_come_before_the_command(capsys, flags, jobs):
    with pytest.raises(SystemExit, match="0"):
        plugin([*flags, "plan", NVL72, "-o", "json"])
    assert len(json.loads(capsys.readouterr().out)["workloads"]) == jobs


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        (["wh"], ["why", ":4"]),
        (["-n", "team", "topology", ""], ["import", ":4"]),
        (["map", "--pl"], ["--planned", ":4"]),
        (["map", "--by", ""], ["job", "queue", ":4"]),
        (["check", "--output=j"], ["json", ":4"]),
        (["why", "--context", "p"], ["prod", ":4"]),
        (["plan", "-A", ""], [":0"]),
    ],
)
def test_completion(capsys, monkeypatch, written, words, expected):
    monkeypatch.setenv("KUBECONFIG", str(written("contexts: [{name: prod}, {name: test}]")))
    complete(words)
    assert [line.split("\t")[0] for line in capsys.readouterr().out.splitlines()] == expected


def test_kubectl_finds_the_plugin_and_its_completion(sandbox, monkeypatch):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    monkeypatch.setitem(sandbox.processes.environment, "PATH", path)
    assert "No problems" in sandbox.kubectl("closeknit", "check", NVL72)
    assert "import\t" in sandbox.kubectl("__complete", "closeknit", "topology", "")
