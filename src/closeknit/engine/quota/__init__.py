"""The accounting of queues, cohorts and flavors."""
