"""The waiting gangs, and the order in which they are tried."""
