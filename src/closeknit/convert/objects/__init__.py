"""Conversions that need only one object at a time."""
