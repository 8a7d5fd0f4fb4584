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
    assert [row["jobs"] for row in rows] == [2] * 20
    assert sum(row["lostGPUHours"] for row in rows) == (4 + 12) * 2 * 900 / 3600


def test_the_dashboard_benchmark_fills_its_hall():
    hall = runpy.run_path(str(BENCHMARKS / "dashboard.py"))["Hall"](8)
    assert any(record.admission for record in hall.transitions.records.values())


def test_the_fairness_benchmark_shows_the_effects_on_a_few_of_its_jobs(tmp_path):
    bench = runpy.run_path(str(BENCHMARKS / "fairness.py"))
    replay, hour = bench["replay"], bench["HOUR"]
    # Team a has all 128 GPUs for a week, and then both teams want them for an hour.
    rows = [f"hog,0,{168 * hour},32,4,a,a"]
    rows += [f"{team}{n},{168 * hour},{hour},4,4,{team},{team}" for team in "ab" for n in range(8)]
    after = bench["Window"](168 * hour, 169 * hour)
    shares = [
        bench["share_of_a"](replay(tmp_path, "teams", rows, 0, spec), after)
        for spec in bench["TEAM_POLICIES"].values()
    ]
    assert shares == ["50%", "25%", "0%"]

    rows = [f"sweep{n},0,{hour},32,4,a,sweeper" for n in range(3)] + [f"own,0,{hour},32,4,a,ann"]
    delays = [
        bench["user_figures"](replay(tmp_path, "users", rows, 0, bench["USER_POLICIES"][name]))
        for name in ("by age", "users take turns")
    ]
    assert delays == [["1.00 h", "3.00 h"], ["1.67 h", "1.00 h"]]
