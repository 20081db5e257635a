"""What observes. Each source turns the program's calls into `Call` records, and knows nothing of frames."""
