"""Running beside Kueue, and leaving a cluster."""
