"""One migration in each file."""
