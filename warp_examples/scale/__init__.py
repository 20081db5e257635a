"""Runs an example at growing particle counts, to show where the launch queue fills, or on more and more ranks."""
