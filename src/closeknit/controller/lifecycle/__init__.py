"""What moves a gang through its life cycle. Nothing here calls the API server."""
