"""Readers of logs and test output, the node agent, and the search for slow nodes."""
