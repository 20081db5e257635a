"""What a DEM problem is, and where one comes from: Python, a file, a saved state, or the built-in ones."""
