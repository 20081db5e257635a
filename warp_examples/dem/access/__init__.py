"""Reading and steering a run between steps: the particles' arrays, the walls and gravity."""
