"""The signature of our outputs. It tells a run that it may replace a file, and a reader what the file holds."""

import re
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import parse_qs, urlencode

from timing.support.outputs import head_of

SIGNATURE = "made_by_warp_particles"


def signature_with(**notes: Sequence[str]) -> str:
    """Return the signature and some lists of text as one word, which is safe in a dump's header or an XML comment."""
    query = urlencode(notes, doseq=True).replace("-", "%2D")
    return f"{SIGNATURE}?{query}" if query else SIGNATURE


def has_signed_header(path: Path, nbytes: int = 4096) -> bool:
    return SIGNATURE.encode() in head_of(path, nbytes)


def notes_in(text: str) -> dict[str, list[str]] | None:
    """Return the lists in the text's first signature, or None if the text has no signature."""
    found = re.search(rf"{SIGNATURE}(?:\?(\S*))?", text)
    return parse_qs(found[1] or "") if found else None
