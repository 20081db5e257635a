"""VTK's collections (.pvd), which list the files of a time series."""

from collections.abc import Sequence
from pathlib import Path
from xml.etree import ElementTree

from timing.support.outputs import replacing

Entry = dict[str, str]
"""The attributes of one `DataSet` element, such as `timestep`, `part`, `name` and `file`."""


def read_collection(path: Path) -> list[Entry] | None:
    """None if the file is anything else."""
    try:
        root = ElementTree.parse(path).getroot()
    except (ElementTree.ParseError, ValueError, LookupError):
        return None
    if root.tag != "VTKFile" or root.get("type") != "Collection":
        return None
    return [element.attrib for element in root.iterfind("Collection/DataSet")]


def write_collection(path: Path, entries: Sequence[Entry]) -> None:
    root = ElementTree.Element("VTKFile", type="Collection", version="0.1")
    collection = ElementTree.SubElement(root, "Collection")
    for entry in entries:
        ElementTree.SubElement(collection, "DataSet", entry)
    ElementTree.indent(root)
    with replacing(path) as file:
        ElementTree.ElementTree(root).write(file, encoding="utf-8", xml_declaration=True)
