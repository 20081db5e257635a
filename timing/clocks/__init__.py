"""Clocks: everything the recorder needs from a device, behind one protocol."""
