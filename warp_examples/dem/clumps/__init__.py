"""Rigid bodies of spheres. Each sphere is a particle like any other, but for how it is moved."""
