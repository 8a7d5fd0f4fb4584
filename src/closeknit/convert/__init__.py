"""Converts API objects to and from the model."""
