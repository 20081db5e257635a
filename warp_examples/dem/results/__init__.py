"""Measures of a snapshot, made on the host: stress, porosity and the angle of a heap."""
