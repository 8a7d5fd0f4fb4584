"""Chooses flavors, nodes and victims for one gang."""
