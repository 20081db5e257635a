"""The kernels of a time step. Start at `kernel.py`."""
