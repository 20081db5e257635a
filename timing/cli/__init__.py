"""The commands of `python -m timing`."""
