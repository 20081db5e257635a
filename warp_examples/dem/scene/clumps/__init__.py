"""Rigid bodies of spheres. Each sphere is a particle like any other, except in how it is moved.

- A `Clump` is a shape. Its `Solid` is the volume and the inertia of its union, and its `UnitShape` is the same shape at
  a standard size. The spheres of a shape are its *members*.
- A *body* is one thing of some shape, with a size, a mass and a motion. Users place some as `Clumps`.
- The host keeps all bodies as a `Grouping`. The device keeps them as `Bodies`, which the `BodyStore` owns.
"""
