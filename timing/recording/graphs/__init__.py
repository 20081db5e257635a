"""Scopes inside captured graphs.

A scope that opens during a capture puts a *stamp* into the graph at each of its ends: a one-thread kernel that writes
its number and the time into a ring in host memory. An event would hold only the latest replay's time, and CUDA allows
none in a conditional body. Stamps keep every replay's, however many are in flight.

`capture` places the stamps, and `recording/replays.py` reads them back into frames.
"""
