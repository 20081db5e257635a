"""Sorting particles by cell, and finding those that are near each other. DEM and SPH share it."""
