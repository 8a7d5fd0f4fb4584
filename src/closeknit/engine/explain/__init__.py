"""Reports on the engine's state. Nothing here makes a decision."""
