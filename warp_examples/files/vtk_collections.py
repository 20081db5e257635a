"""VTK's collections (.pvd), which list the files of a time series."""

from collections.abc import Sequence
from pathlib import Path
from xml.etree import ElementTree

from warp_examples.errors import InputError
from warp_examples.files.atomic import replacing

Entry = dict[str, str]
"""The attributes of one `DataSet` element, such as `timestep`, `part`, `name` and `file`."""


def time_of(entry: Entry) -> float:
    return float(entry.get("timestep", 0))


def read_collection(path: Path) -> list[Entry]:
    """A file that is missing or empty has no entries. Anything else but a collection is refused."""
    if not path.is_file() or not path.stat().st_size:
        return []
    refusal = InputError(f"{path} exists and is not a VTK collection; give --output another name")
    try:
        root = ElementTree.parse(path).getroot()
        entries = sorted((element.attrib for element in root.iterfind("Collection/DataSet")), key=time_of)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except (ElementTree.ParseError, ValueError, LookupError):
        raise refusal from None
    if root.tag != "VTKFile" or root.get("type") != "Collection":
        raise refusal
    return entries


def write_collection(path: Path, entries: Sequence[Entry]) -> None:
    root = ElementTree.Element("VTKFile", type="Collection", version="0.1")
    collection = ElementTree.SubElement(root, "Collection")
    for entry in entries:
        ElementTree.SubElement(collection, "DataSet", entry)
    ElementTree.indent(root)
    with replacing(path) as file:
        ElementTree.ElementTree(root).write(file, encoding="utf-8", xml_declaration=True)
