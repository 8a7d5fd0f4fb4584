"""What each node has, and how many pods fit on it."""
