"""Walls on the device: where they are at each step, their loads, and where spheres touch primitive walls.

Their geometry is in float64, so a contact is as precise far from the origin as near it.
"""
