"""States and logs that earlier releases wrote, byte for byte. One archive holds them, at a tenth of their size."""

import shutil
import tempfile
from pathlib import Path

_FOLDER = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
shutil.unpack_archive(Path(__file__).with_name("released.tar.xz"), _FOLDER.name, filter="data")
STATES, LOGS = Path(_FOLDER.name, "states"), Path(_FOLDER.name, "logs")
FORMAT_1_LOG = LOGS / "format-1.jsonl"
