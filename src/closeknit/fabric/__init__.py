"""The map of the fabric: read from the network's own tools, and checked against the cluster."""
