"""Chooses nodes for a gang's pod sets."""
