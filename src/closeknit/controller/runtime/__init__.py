"""The controller's plumbing, which knows nothing of gangs."""
