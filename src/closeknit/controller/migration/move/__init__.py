"""`closeknit migrate`: the move from Kueue to closeknit, and back."""
