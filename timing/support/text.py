"""The one place where a file's bytes become text. It may be UTF-8, UTF-16 with a byte-order mark, or a legacy one."""

import io
import json


def decode(data: bytes) -> str:
    """The text, without its byte-order mark. UTF-16 that is damaged raises `UnicodeError`."""
    import ftfy  # It is slow to import, and a built-in scene reads no file.

    return ftfy.guess_bytes(data)[0].removeprefix("\ufeff")


def as_text_stream(file: io.BufferedReader) -> io.TextIOWrapper:
    """For JSON of any length, whose first four bytes settle its encoding."""
    return io.TextIOWrapper(file, json.detect_encoding(file.peek(4)), "replace")
