"""The description of a DEM problem, its checks and defaults, and the built-in scenes. Files are read in `io`."""
