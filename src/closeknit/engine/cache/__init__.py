"""The engine's state: which gangs run where, and what that charges."""
