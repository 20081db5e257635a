"""The JSON Lines log: writing it, reading it, and the run that it describes."""
