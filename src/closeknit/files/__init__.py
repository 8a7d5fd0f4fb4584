"""Reads API objects from files, and writes snapshots."""
