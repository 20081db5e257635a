"""Scene files, particle files and saved states. `codec.py` turns a scene into tables of keys, and back."""
