"""Fills an engine from API objects, by the same rules for every driver."""
