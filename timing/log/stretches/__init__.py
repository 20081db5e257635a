"""Finds the frames in a log that `timing run` wrote as stretches, before it knew them."""
