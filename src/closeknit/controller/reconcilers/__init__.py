"""The loops that write the controller's state to the API server."""
