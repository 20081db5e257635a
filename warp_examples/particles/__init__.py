"""The particles' storage on the device: declared columns, and fixed-point positions. DEM and SPH share it."""
