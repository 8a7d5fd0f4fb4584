import pytest
from scenery import NOW


@pytest.fixture
def plan(ask, saved):
    """The plan's entries by name, with its warnings as one text under `warnings`."""

    def planned(*objects):
        found = ask("plan", saved(*objects), "--now", NOW)
        entries = {entry["name"]: entry for entry in found["workloads"]}
        assert len(entries) == len(found["workloads"])
        return entries | {"warnings": "\n".join(found["warnings"])}

    return planned
