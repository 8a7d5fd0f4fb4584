"""The database, in SQLite and in a real PostgreSQL: its tables, its batches and its address."""

import sqlite3
from contextlib import closing

import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from past import admitted, at, evicted, finished, position, recorded, seen, workload, write
from postgres import PASSWORD

from closeknit import InputError
from closeknit.history import schema
from closeknit.history.database import Database
from closeknit.history.timeline import Moment
from closeknit.history.usage import Usage
from closeknit.history.writer import Listed, Writer

TRAIN = workload("train")


def test_the_migrations_make_the_tables_that_the_code_uses(address):
    with closing(Database(address, create=True)) as database, database.reading() as connection:
        context = MigrationContext.configure(
            connection, opts={"version_table": schema.VERSION_TABLE, "compare_type": True}
        )
        assert context.get_current_revision() == schema.REVISION
        assert compare_metadata(context, schema.metadata) == []
        for table in schema.metadata.tables.values():
            key = sa.inspect(connection).get_pk_constraint(table.name)["constrained_columns"]
            assert key == table.primary_key.columns.keys()


def test_a_batch_that_is_sent_again_counts_once_and_a_second_recorder_stops_the_first(address):
    batch = [seen(admitted(TRAIN, 1), 1), seen(evicted(TRAIN, 2, 1), 2)]
    with closing(Database(address, create=True)) as database:
        first = Writer(database)
        first.write(1, batch, position(2))
        once = recorded(address)
        first.write(1, batch, position(2))
        assert recorded(address) == once and len(once["train"].runs) == 2
        with pytest.raises(InputError, match="restored from a backup"):
            first.write(3, [], position(3))
        assert Writer(database).position == position(2)
        with pytest.raises(InputError, match="another recorder"):
            first.write(2, [seen(finished(TRAIN, 3, 4), 4)], position(4))
    assert recorded(address) == once


def test_a_list_ends_the_jobs_that_have_gone_and_odd_values_stop_nothing(address):
    odd = workload("odd", pods=2**31 - 1, user="a\0b")
    listed = Listed(frozenset([odd["metadata"]["uid"]]), Moment(at(2), in_gap=True))
    write(address, [seen(admitted(TRAIN, 1), 1), seen(odd), listed])
    jobs = recorded(address)
    assert (jobs["train"].outcome, jobs["train"].ended_at) == ("Deleted", at(2))
    assert (jobs["odd"].ended_at, jobs["odd"].submitter) == (None, "a\ufffdb")


def test_a_report_may_be_abandoned_after_its_database_is_closed(address):
    write(address, [seen(TRAIN)])
    with closing(Database(address)) as database, database.reading() as connection:
        pages = Usage(connection).rows("job")
        assert next(pages)[0][0] == "default/train"
    pages.close()


def test_a_later_releases_database_is_refused(address, run):
    with closing(Database(address, create=True)) as database, database.writing() as connection:
        connection.exec_driver_sql(f"UPDATE {schema.VERSION_TABLE} SET version_num = 'next'")
    status, _, error = run("usage", "--database", address)
    assert status == 2 and "a later release" in error


def test_what_is_no_history_is_named_and_left_alone(run, tmp_path):
    (text := tmp_path / "notes.txt").write_text("not a database\n" * 20)
    with closing(sqlite3.connect(other := tmp_path / "other.db")) as connection:
        connection.execute("CREATE TABLE jobs (id)")
    before = text.read_bytes(), other.read_bytes()
    for path, cause in (
        (text, "not a database"),
        (other, "another program's"),
        (tmp_path, "name a file"),
        (tmp_path / "no" / "such.db", "name a file"),
    ):
        with pytest.raises(InputError, match=cause):
            Database(str(path), create=True)
    status, _, error = run("usage", "--database", tmp_path / "missing.db")
    assert status == 2 and "missing.db: there is no such file" in error
    assert (text.read_bytes(), other.read_bytes()) == before
    assert len(list(tmp_path.iterdir())) == 2


def test_a_password_is_never_printed(postgres, run):
    good = postgres.new_database()
    write(good, [seen(finished(TRAIN, 1, 2), 2)])
    place = good.rpartition("@")[2]
    in_query = f"postgresql://{place}?user=keeper&password={PASSWORD}"
    bad = [
        postgres.url("missing"),
        f"postgresql://keeper:wrong-{PASSWORD}@{place}",
        f"postgresql://keeper:a@{PASSWORD}@{place}",
        f"postgresql://keeper:{PASSWORD}",
        f"postgresql://keeper:{PASSWORD}/name",
        f"postgresql://{place}?password=a@{PASSWORD}",
        f"{good}?bogus={PASSWORD}",
        f"postgresql:/keeper:{PASSWORD}@{place}",
        f"keeper:{PASSWORD}@{place}",
        f"mysql://keeper:{PASSWORD}@{place}",
        f"user=keeper password={PASSWORD}",
    ]
    for address in (good, in_query, *bad):
        for command in (
            ("usage", "--database", address),
            ("why", "train", "--database", address),
            ("simulate", "--preset=nvl72:1", "--trace", address),
        ):
            status, out, error = run(*command)
            assert status == (2 if address in bad else 0), error
            assert PASSWORD not in out + error
