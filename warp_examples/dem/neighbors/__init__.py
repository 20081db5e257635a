"""Builds the contact list at each sort, and carries the contact history over. `data/contact_list.py` has its format."""
