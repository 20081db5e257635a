"""Output in a notebook's cell, where a summary is a table and progress is one line that changes."""

import sys
from collections.abc import Sequence
from typing import Any

from timing.report import markup, terminal
from timing.report.blocks import Block


def is_active() -> bool:
    """Whether this code runs in a notebook's kernel, and its output has not been redirected."""
    ipython = sys.modules.get("IPython")
    has_kernel = ipython is not None and hasattr(ipython.get_ipython(), "kernel")
    return has_kernel and hasattr(sys.stdout, "pub_thread")


def _display(bundle: dict[str, str], **options: Any) -> Any:
    from IPython.display import display

    return display(bundle, raw=True, **options)


def show(blocks: Sequence[Block]) -> None:
    """Show the blocks as HTML in a notebook, and anywhere else as text."""
    if is_active():
        _display({"text/html": markup.for_notebook(blocks), "text/plain": terminal.as_text(blocks)})
    else:
        terminal.show(blocks)


class StatusLine:
    def __init__(self) -> None:
        self._handle: Any = None

    def set(self, text: str) -> None:
        if self._handle is None:
            self._handle = _display({"text/plain": text}, display_id=True)
        else:
            self._handle.update({"text/plain": text}, raw=True)
