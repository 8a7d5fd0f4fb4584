import itertools
import json

import pytest
from scenery import NOW

from closeknit.cli import main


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


@pytest.fixture
def plan(ask, saved):
    """The plan's entries by name, with its warnings as one text under `warnings`."""

    def planned(*objects):
        found = ask("plan", saved(*objects), "--now", NOW)
        entries = {entry["name"]: entry for entry in found["workloads"]}
        assert len(entries) == len(found["workloads"])
        return entries | {"warnings": "\n".join(found["warnings"])}

    return planned
