"""Chooses which gangs to evict."""
