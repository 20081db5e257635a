"""The one place where a file's bytes become text."""

import io


def _encoding_of(data: bytes) -> str:
    """UTF-8, UTF-16 with a byte-order mark, or Windows-1252."""
    import ftfy  # it is slow to import, and a built-in scene reads no file

    # The newlines keep lone carriage returns from passing for a Mac's, and complete a UTF-16 character that is cut off.
    return ftfy.guess_bytes(data + b"\n" * (2 - len(data) % 2))[1]


def decode(data: bytes) -> str:
    """The text, without its byte-order mark. UTF-16 that is damaged raises `UnicodeError`."""
    return data.decode(_encoding_of(data), "replace").removeprefix("\ufeff")


def as_text_stream(file: io.BufferedReader) -> io.TextIOWrapper:
    """For JSON of any length, whose first four bytes settle its encoding. A byte-order mark may remain."""
    return io.TextIOWrapper(file, _encoding_of(file.peek(4)[:4]), "replace")
