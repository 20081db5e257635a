"""Particle simulations for NVIDIA Warp. `python -m warp_examples` lists them."""
