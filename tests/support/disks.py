"""A disk that fills up."""

import os
import resource
import sys
from contextlib import contextmanager
from unittest.mock import patch


@contextmanager
def files_limited_to(nbytes):
    """As `ulimit -f` does, for this process and those that it starts."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (nbytes, before[1]))
    try:
        # Python would cut its bytecode files short at the limit, and every later import of them would fail.
        with patch.object(sys, "dont_write_bytecode", True), patch.dict(os.environ, PYTHONDONTWRITEBYTECODE="1"):
            yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}
