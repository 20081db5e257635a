"""Many scenes in the same launches. Each world is a whole solver, and only its launches are shared.

Start at `worlds.py`. `stepping/merging` does the sharing.
"""
