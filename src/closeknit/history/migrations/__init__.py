"""Alembic's migrations of the history's tables. One that has been released is never edited."""
