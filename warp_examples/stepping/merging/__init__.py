"""Joins the launches of many worlds, so that each kernel is launched once for all of them. Start at `program.py`."""
