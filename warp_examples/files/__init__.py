"""Particle files and saved states."""
