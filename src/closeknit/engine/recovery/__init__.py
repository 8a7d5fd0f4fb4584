"""Repairs running gangs whose nodes have failed."""
