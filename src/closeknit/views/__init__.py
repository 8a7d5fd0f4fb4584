"""Terminal rendering, shared by the commands."""
