"""A PostgreSQL server of the tests' own."""

import itertools
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

from closeknit.sandbox.processes import LOOPBACK, free_port

PASSWORD = "s3cret-word"


def find_programs():
    """The folder of `initdb`, which Debian keeps off the PATH, or None."""
    found = shutil.which("initdb") or max(
        Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None
    )
    return found and Path(found).resolve().parent


class Postgres:
    def __init__(self, programs, *settings):
        self._programs, self._port, self._numbers = programs, free_port(), itertools.count()
        self._folder = Path(tempfile.mkdtemp(prefix="closeknit-postgres-"))
        self._user = "nobody" if os.geteuid() == 0 else None  # It refuses to run as root.
        self._settings = (f"listen_addresses={LOOPBACK}", "unix_socket_directories=", *settings)

    def __enter__(self):
        (self._folder / "password").write_text(PASSWORD)
        for path in (self._folder, self._folder / "password") if self._user else ():
            shutil.chown(path, self._user)
        access = ("--username=keeper", "--pwfile=password", "--auth=scram-sha-256")
        self._run("initdb", "--no-sync", "--encoding=UTF8", "--no-locale", *access)
        self.start()
        return self

    def __exit__(self, *_):
        if (self._folder / "data" / "postmaster.pid").exists():
            self.crash()
        shutil.rmtree(self._folder)

    @property
    def pid(self):
        return int((self._folder / "data" / "postmaster.pid").read_text().split()[0])

    def start(self):
        options = " ".join(f"-c {each}" for each in (*self._settings, f"port={self._port}"))
        self._run("pg_ctl", "start", "--wait", "--log=log", f"--options={options}")

    def crash(self):
        self._run("pg_ctl", "stop", "--wait", "--mode=immediate")

    def url(self, name):
        return f"postgresql://keeper:{PASSWORD}@{LOOPBACK}:{self._port}/{name}"

    def new_database(self):
        import psycopg

        name = f"history{next(self._numbers)}"
        with psycopg.connect(self.url("postgres"), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return self.url(name)

    def _run(self, program, *arguments):
        command = [self._programs / program, "--pgdata=data", *arguments]
        done = subprocess.run(
            command, cwd=self._folder, user=self._user, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stdout + done.stderr
