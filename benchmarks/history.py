"""How long `closeknit usage` takes, and how much memory, on a made-up month of a million jobs.

python benchmarks/history.py [--jobs N] [--only sqlite|postgresql]

It starts a PostgreSQL server of its own, with the default settings.
"""

import argparse
import os
import runpy
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

import sqlalchemy as sa

from closeknit.history.database import Database

START, MONTH = 1772323200, 31 * 86400
PERIOD = ("--from=2026-03-01T01:00:00Z", "--to=2026-04-01")
"""It cuts runs at both edges."""
CASES = [(by, "json") for by in ("queue", "namespace", "user", "flavor", "job")]
CASES += [("job", "csv"), ("job", "text")]

# The database makes the rows itself, which takes seconds where the recorder would take minutes.
JOBS = f"""
INSERT INTO jobs (id, uid, namespace, name, kind, submitter, local_queue, priority, shape,
                  submitted_at, ended_at, outcome)
WITH RECURSIVE numbers(n) AS (
    SELECT CAST(1 AS BIGINT) UNION ALL SELECT n + 1 FROM numbers WHERE n < :jobs)
SELECT n, '8c1f2f6e-54b1-4d0c-9a77-' || (100000000000 + n), 'team-' || (n * 7 % 50),
       'sweep-learning-rate-' || n, 'Job', 'person-' || (n * 13 % 1000) || '@example.com',
       'default', 0, '0f4c9d1be7a35c2860d1f3a9b7e54c21', {START} + n * {MONTH} / :jobs,
       {START} + n * {MONTH} / :jobs + 9000, 'Succeeded'
FROM numbers
"""
RUNS = """
INSERT INTO runs (job_id, number, queue, flavor, booking, gpus, queued_at, started_at, admitted_at,
                  ended_at, lost_from, evicted, loss_assumed, end_unseen, ending, message, shares)
SELECT id, number, 'queue-' || (id * 7 % 20), 'flavor-' || (id % 3), '', 4 + id % 4 * 4,
       submitted_at + number * 4500, submitted_at + number * 4500 + id * 31 % 900,
       submitted_at + number * 4500 + id * 31 % 900, submitted_at + number * 4500 + 4500,
       CASE WHEN evicted THEN submitted_at + 3600 END, evicted, FALSE, FALSE,
       CASE WHEN evicted THEN 'InClusterQueue' ELSE 'Succeeded' END,
       CASE WHEN evicted THEN 'Evicted to make room for team-1/pretrain.' ELSE '' END,
       '[{"podSet":"main","pods": 2,"flavor":"flavor-1",'
       || '"nodes":["rack-17-node-03","rack-17-node-04"]}]'
FROM (SELECT *, id % 10 = 0 AND number = 0 AS evicted
      FROM jobs CROSS JOIN (SELECT 0 AS number UNION ALL SELECT 1) AS both_runs) AS every_run
WHERE number = 0 OR id % 10 = 0
"""
"""Every tenth job is evicted once."""


def fill(address, jobs):
    with closing(Database(address, create=True)) as database, database.writing() as connection:
        for statement in (
            "INSERT INTO shapes VALUES ('0f4c9d1be7a35c2860d1f3a9b7e54c21', '[]')",
            JOBS,
            RUNS,
            f"UPDATE progress SET seen_from = {START}, seen_until = {START + MONTH + 9000}",
            # PostgreSQL does this by itself. SQLite never does, so it is not done there.
            *(["ANALYZE"] if "://" in address else []),
        ):
            connection.execute(sa.text(statement), {"jobs": jobs})


def server_cpu(server):
    """The processor time that a PostgreSQL server's ended sessions have used."""
    if server is None:
        return 0.0
    time.sleep(0.5)
    fields = Path(f"/proc/{server.pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[13]) + int(fields[14])) / os.sysconf("SC_CLK_TCK")


def measure(store, address, server=None):
    for by, output in CASES:
        command = [sys.executable, "-m", "closeknit", "usage", "--database", address, *PERIOD]
        before, began = server_cpu(server), time.monotonic()
        with tempfile.TemporaryFile() as report:
            child = subprocess.Popen([*command, "--by", by, "-o", output], stdout=report)
            _, status, used = os.wait4(child.pid, 0)
            seconds = time.monotonic() - began
            report.seek(0)
            lines = sum(1 for _ in report)
        assert status == 0
        cpu = f"{used.ru_utime + used.ru_stime:.1f} s of CPU"
        cpu += f" and {server_cpu(server) - before:.1f} s in the server" if server else ""
        print(
            f"{store}, --by {by} -o {output}: {lines:,} lines in {seconds:.1f} s, {cpu}, "
            f"{used.ru_maxrss / 1024:.0f} MiB",
            flush=True,
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=1_000_000)
    parser.add_argument("--only", choices=["sqlite", "postgresql"])
    options = parser.parse_args()
    if options.only != "postgresql":
        with tempfile.TemporaryDirectory() as folder:
            fill(address := f"{folder}/history.db", options.jobs)
            print(f"The file has {Path(address).stat().st_size / 2**20:.0f} MiB.")
            measure("SQLite", address)
    if options.only != "sqlite":
        helpers = runpy.run_path(str(Path(__file__).parents[1] / "tests/history/postgres.py"))
        if (programs := helpers["find_programs"]()) is None:
            sys.exit("PostgreSQL is not installed.")
        with helpers["Postgres"](programs) as server:
            fill(address := server.new_database(), options.jobs)
            measure("PostgreSQL", address, server)


if __name__ == "__main__":
    main()
