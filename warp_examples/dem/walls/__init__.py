"""Walls: how users describe them, where they are at each step, and where spheres touch them.

Their geometry is in float64, so a contact is as precise far from the origin as near it.
"""
