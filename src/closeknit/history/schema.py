"""The tables of the history. A change to them needs a new file in `migrations/versions`.

The columns have the names and the meanings of the fields in `records`.
"""

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    Double,
    ForeignKey,
    Integer,
    MetaData,
    Table,
    Text,
)

REVISION = "1"
"""The latest migration."""
VERSION_TABLE = "closeknit_version"

metadata = MetaData()

_ID = BigInteger().with_variant(Integer, "sqlite")
"""SQLite stores a table in the order of its key only if the key is spelt INTEGER."""

shapes = Table(
    "shapes",
    metadata,
    Column("digest", Text, primary_key=True),
    Column("pod_sets", Text, nullable=False),
)
"""Jobs' pod sets. They are large and often repeat, so reports are faster with them kept apart."""

jobs = Table(
    "jobs",
    metadata,
    Column("id", _ID, primary_key=True, autoincrement=False),
    Column("uid", Text, nullable=False, unique=True, index=True),
    Column("namespace", Text, nullable=False),
    Column("name", Text, nullable=False, index=True),
    Column("kind", Text, nullable=False),
    Column("submitter", Text, nullable=False),
    Column("local_queue", Text, nullable=False),
    Column("priority", Integer, nullable=False),
    Column("time_limit", BigInteger),
    Column("shape", Text, ForeignKey("shapes.digest"), nullable=False),
    Column("submitted_at", Double, nullable=False),
    Column("ended_at", Double),
    Column("outcome", Text, nullable=False),
)

runs = Table(
    "runs",
    metadata,
    Column("job_id", _ID, ForeignKey("jobs.id"), primary_key=True),
    Column("number", Integer, primary_key=True),
    Column("queue", Text, nullable=False),
    Column("flavor", Text, nullable=False),
    Column("booking", Text, nullable=False),
    Column("gpus", Integer, nullable=False),
    Column("queued_at", Double, nullable=False),
    Column("started_at", Double),
    Column("ended_at", Double),
    Column("admitted_at", Double),
    Column("lost_from", Double),
    Column("evicted", Boolean, nullable=False),
    Column("loss_assumed", Boolean, nullable=False),
    Column("end_unseen", Boolean, nullable=False),
    Column("ending", Text, nullable=False),
    Column("message", Text, nullable=False),
    Column("shares", Text, nullable=False),
    sqlite_with_rowid=False,
)

swaps = Table(
    "swaps",
    metadata,
    Column("job_id", _ID, ForeignKey("jobs.id"), primary_key=True),
    Column("number", Integer, primary_key=True),
    Column("at", Double, nullable=False),
    Column("message", Text, nullable=False),
)

bookings = Table(
    "bookings",
    metadata,
    Column("uid", Text, primary_key=True),
    Column("name", Text, nullable=False),
    Column("queue", Text, nullable=False),
    Column("flavor", Text, nullable=False),
    Column("gpus", Integer, nullable=False),
    Column("starts_at", Double, nullable=False),
    Column("ends_at", Double, nullable=False),
)

gaps = Table(
    "gaps",
    metadata,
    Column("began_at", Double, primary_key=True),
    Column("ended_at", Double, nullable=False),
    Column("caught_up", Boolean, nullable=False),
)

progress = Table(
    "progress",
    metadata,
    Column("recorder", Text, nullable=False),
    Column("batch", BigInteger, nullable=False),
    Column("server", Text, nullable=False),
    Column("resource_version", Text, nullable=False),
    Column("seen_from", Double),
    Column("seen_until", Double),
)
"""One row: which recorder may write, its last batch, and how far that followed the cluster."""
