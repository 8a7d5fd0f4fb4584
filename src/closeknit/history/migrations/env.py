"""The script through which Alembic migrates, inside the transaction that its caller has begun."""

from alembic import context

from closeknit.history.schema import VERSION_TABLE

context.configure(context.config.attributes["connection"], version_table=VERSION_TABLE)
context.run_migrations()
