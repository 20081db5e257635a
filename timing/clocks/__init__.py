"""The means of measuring: the CUDA driver, its events, timestamps inside graphs, and copies to the host."""
