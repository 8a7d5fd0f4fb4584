"""The seeded fault test: two replicas under job churn and every sort of fault, and its checker."""
