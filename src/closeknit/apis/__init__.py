"""The Kubernetes types that closeknit reads and writes, and their encoding."""
