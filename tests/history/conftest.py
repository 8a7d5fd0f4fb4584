import os

import pytest
from postgres import Postgres, find_programs


@pytest.fixture(scope="session")
def postgres():
    """A real PostgreSQL server on loopback."""
    if (programs := find_programs()) is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("PostgreSQL is not installed")
    with Postgres(programs) as server:
        yield server


@pytest.fixture(params=["sqlite", "postgresql"])
def address(request, tmp_path):
    """Where a new history may be made."""
    if request.param == "sqlite":
        return str(tmp_path / "history #1.db")
    return request.getfixturevalue("postgres").new_database()
