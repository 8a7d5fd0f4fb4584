"""Replays traces of jobs through the engine, and through models of other schedulers."""
