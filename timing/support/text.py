"""The one place where a file's bytes become text, from UTF-8, UTF-16 with a byte-order mark, or an old code page."""

import io
import json


def decode(data: bytes) -> str:
    """Return the text, without its byte-order mark. Damaged UTF-16 raises `UnicodeError`."""
    import ftfy  # ftfy is slow to import, and a built-in scene reads no file.

    return ftfy.guess_bytes(data)[0].removeprefix("\ufeff")


def as_text_stream(file: io.BufferedReader) -> io.TextIOWrapper:
    """Open JSON of any length as text. Its first four bytes settle its encoding."""
    return io.TextIOWrapper(file, json.detect_encoding(file.peek(4)), "replace")
