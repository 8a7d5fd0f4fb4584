"""What the controller knows of each gang. Nothing here calls the API server."""
