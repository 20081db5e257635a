"""Dense fills. Spheres start at random places, overlapping, and are pushed apart before they become particles.

Start at `fills.py`, which says what to pack, and then `packing.py`, which says how.
"""
