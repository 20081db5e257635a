"""The mark that our outputs carry. By it a run knows that it may replace a file, and a reader what the file holds."""

import re
from collections.abc import Sequence
from urllib.parse import parse_qs, urlencode

SIGNATURE = "made_by_warp_particles"


def signature_with(**notes: Sequence[str]) -> str:
    """The mark as one word, which also holds some lists of text. It is safe in a dump's header and an XML comment."""
    query = urlencode(notes, doseq=True).replace("-", "%2D")
    return f"{SIGNATURE}?{query}" if query else SIGNATURE


def notes_in(text: str) -> dict[str, list[str]] | None:
    """The lists of the first mark in the text. The result is None if there is no mark."""
    found = re.search(rf"{SIGNATURE}(?:\?(\S*))?", text)
    return parse_qs(found[1] or "") if found else None
