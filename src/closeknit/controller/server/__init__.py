"""The `serve` process: its threads, its terms as leader and its HTTP routes."""
