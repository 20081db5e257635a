"""The engine owns everything on the device, and orders the launches."""
