"""Running a kernel on several CPU threads, which Warp does not do by itself. Start at `launches.py`."""
