"""The read-only web pages, on a running controller or on a dump."""
