"""Inserting particles from sources and removing them at sinks, on the device. Start at `sources_and_sinks.py`."""
