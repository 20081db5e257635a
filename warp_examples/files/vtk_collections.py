"""VTK's collections (.pvd), which list the files of a time series."""

from collections.abc import Sequence
from pathlib import Path
from xml.etree import ElementTree

from timing.support.outputs import naming_failure, replacing

Entry = dict[str, str]
"""The attributes of one `DataSet` element, such as `timestep`, `part`, `name` and `file`."""
_START = b'<?xml version="1.0" encoding="utf-8"?>\n<VTKFile type="Collection" version="0.1">\n  <Collection>\n'
_END = b"  </Collection>\n</VTKFile>\n"


def read_collection(path: Path) -> list[Entry] | None:
    """Return the collection's entries, or None if the file is not a collection."""
    try:
        root = ElementTree.parse(path).getroot()
    except (ElementTree.ParseError, ValueError, LookupError):
        return None
    if root.tag != "VTKFile" or root.get("type") != "Collection":
        return None
    return [element.attrib for element in root.iterfind("Collection/DataSet")]


def _lines(entries: Sequence[Entry]) -> bytes:
    elements = (ElementTree.tostring(ElementTree.Element("DataSet", entry), "unicode") for entry in entries)
    return "".join(f"    {element}\n" for element in elements).encode()


class Collection:
    """Making one replaces the file with `entries`. Adding more then costs the same however many there are."""

    def __init__(self, path: Path, entries: Sequence[Entry]) -> None:
        self._path = path
        with replacing(path) as file:
            self._end = file.write(_START + _lines(entries))
            file.write(_END)

    def add(self, entries: Sequence[Entry]) -> None:
        """Append entries. The file first grows by spaces, which XML allows, so a full disk leaves it valid."""
        lines = _lines(entries)
        with naming_failure(self._path), self._path.open("r+b") as file:
            file.seek(self._end + len(_END))
            file.write(b" " * len(lines))
            file.flush()
            file.seek(self._end)
            file.write(lines + _END)
        self._end += len(lines)
