"""The parts of the benchmarks that reach into the package, so that no rename breaks them unseen."""

import runpy
from pathlib import Path

BENCHMARKS = Path(__file__).parents[2] / "benchmarks"


def test_the_quality_cache_has_a_key_that_follows_the_cluster(monkeypatch):
    monkeypatch.syspath_prepend(BENCHMARKS)
    fingerprint = runpy.run_path(str(BENCHMARKS / "quality.py"))["fingerprint"]
    assert fingerprint([], []) == fingerprint([], []) != fingerprint(["a node"], [])


def test_the_history_benchmark_fills_its_database(ask, tmp_path):
    address = str(tmp_path / "history.db")
    runpy.run_path(str(BENCHMARKS / "history.py"))["fill"](address, 40)
    rows = ask("usage", "--database", address)["rows"]
    assert sum(row["jobs"] for row in rows) == 40
    assert sum(row["lostGPUHours"] for row in rows) == (4 + 12) * 2 * 900 / 3600


def test_the_dashboard_benchmark_fills_its_hall():
    hall = runpy.run_path(str(BENCHMARKS / "dashboard.py"))["Hall"](8)
    assert any(record.admission for record in hall.transitions.records.values())
