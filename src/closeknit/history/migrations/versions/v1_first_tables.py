"""Creates the first tables."""

import sqlalchemy as sa
from alembic import op

revision = "1"
down_revision = None


def upgrade() -> None:
    key = sa.BigInteger().with_variant(sa.Integer, "sqlite")
    op.create_table(
        "shapes",
        sa.Column("digest", sa.Text, primary_key=True),
        sa.Column("pod_sets", sa.Text, nullable=False),
    )
    op.create_table(
        "jobs",
        sa.Column("id", key, primary_key=True, autoincrement=False),
        sa.Column("uid", sa.Text, nullable=False),
        sa.Column("namespace", sa.Text, nullable=False),
        sa.Column("name", sa.Text, nullable=False),
        sa.Column("kind", sa.Text, nullable=False),
        sa.Column("submitter", sa.Text, nullable=False),
        sa.Column("local_queue", sa.Text, nullable=False),
        sa.Column("priority", sa.Integer, nullable=False),
        sa.Column("time_limit", sa.BigInteger),
        sa.Column("shape", sa.Text, sa.ForeignKey("shapes.digest"), nullable=False),
        sa.Column("submitted_at", sa.Double, nullable=False),
        sa.Column("ended_at", sa.Double),
        sa.Column("outcome", sa.Text, nullable=False),
    )
    op.create_index("ix_jobs_uid", "jobs", ["uid"], unique=True)
    op.create_index("ix_jobs_name", "jobs", ["name"])
    op.create_table(
        "runs",
        sa.Column("job_id", key, sa.ForeignKey("jobs.id"), primary_key=True),
        sa.Column("number", sa.Integer, primary_key=True),
        sa.Column("queue", sa.Text, nullable=False),
        sa.Column("flavor", sa.Text, nullable=False),
        sa.Column("booking", sa.Text, nullable=False),
        sa.Column("gpus", sa.Integer, nullable=False),
        sa.Column("queued_at", sa.Double, nullable=False),
        sa.Column("started_at", sa.Double),
        sa.Column("ended_at", sa.Double),
        sa.Column("admitted_at", sa.Double),
        sa.Column("lost_from", sa.Double),
        sa.Column("evicted", sa.Boolean, nullable=False),
        sa.Column("loss_assumed", sa.Boolean, nullable=False),
        sa.Column("end_unseen", sa.Boolean, nullable=False),
        sa.Column("ending", sa.Text, nullable=False),
        sa.Column("message", sa.Text, nullable=False),
        sa.Column("shares", sa.Text, nullable=False),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "swaps",
        sa.Column("job_id", key, sa.ForeignKey("jobs.id"), primary_key=True),
        sa.Column("number", sa.Integer, primary_key=True),
        sa.Column("at", sa.Double, nullable=False),
        sa.Column("message", sa.Text, nullable=False),
    )
    op.create_table(
        "bookings",
        sa.Column("uid", sa.Text, primary_key=True),
        sa.Column("name", sa.Text, nullable=False),
        sa.Column("queue", sa.Text, nullable=False),
        sa.Column("flavor", sa.Text, nullable=False),
        sa.Column("gpus", sa.Integer, nullable=False),
        sa.Column("starts_at", sa.Double, nullable=False),
        sa.Column("ends_at", sa.Double, nullable=False),
    )
    op.create_table(
        "gaps",
        sa.Column("began_at", sa.Double, primary_key=True),
        sa.Column("ended_at", sa.Double, nullable=False),
        sa.Column("caught_up", sa.Boolean, nullable=False),
    )
    progress = op.create_table(
        "progress",
        sa.Column("recorder", sa.Text, nullable=False),
        sa.Column("batch", sa.BigInteger, nullable=False),
        sa.Column("server", sa.Text, nullable=False),
        sa.Column("resource_version", sa.Text, nullable=False),
        sa.Column("seen_from", sa.Double),
        sa.Column("seen_until", sa.Double),
    )
    op.bulk_insert(progress, [{"recorder": "", "batch": 0, "server": "", "resource_version": ""}])
