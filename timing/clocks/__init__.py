"""Clocks measure device work. They know nothing of what the program calls; `timing.sources` observes that."""
