"""The record of past jobs: the recorder, its database, and the queries on it.

Nothing that schedules imports this package, so the scheduler never depends on the database.
"""
