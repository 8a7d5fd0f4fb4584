"""closeknit: a topology-aware GPU gang scheduler for Kubernetes."""
