"""Ways to show a run. They draw what `timing.analysis` computed."""
