"""Conversions that look up other objects, such as a job's PriorityClass."""
