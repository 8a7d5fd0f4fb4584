"""The engine's driver on a cluster: watches in, API writes out, and the webhook."""
