"""Particles that enter and leave: how users describe that, and the *exchange* on the device that does it."""
