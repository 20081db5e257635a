"""Runs an example at growing particle counts, to show where the launch queue fills."""
