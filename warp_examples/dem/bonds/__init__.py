"""Bonds that break. A bond is part of its pair's history, so sorts, saves and ranks carry it as they do any spring."""
