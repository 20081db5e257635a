"""Sweeps and calibration: `--vary`, `--table` and `--match`. Start at `command.py`."""
