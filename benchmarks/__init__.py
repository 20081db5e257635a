"""Measurements of speed, memory and timer accuracy. Run them from the checkout's root with `python -m`."""
