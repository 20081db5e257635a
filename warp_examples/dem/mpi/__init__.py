"""DEM split between MPI ranks."""
