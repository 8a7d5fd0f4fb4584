"""Bookings, which promise a ClusterQueue a shape of nodes for a period."""
