"""The sources, which observe the program. Each turns its calls into `Call` records, and knows nothing of frames."""
