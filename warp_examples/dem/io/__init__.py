"""Scene files, particle files and saved states. `codec.py` turns scenes into tables of keys and back for all of them."""
