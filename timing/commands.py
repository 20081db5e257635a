"""An argument parser whose errors are one message."""

import argparse
from typing import NoReturn

from timing.report.terminal import complain

BAD_INPUT = 2
FAILED = 1
INTERRUPTED = 130


class Parser(argparse.ArgumentParser):
    def __init__(self, prog: str, description: str | None = None, **options: object) -> None:
        super().__init__(prog, description=description, allow_abbrev=False, **options)  # type: ignore[arg-type]

    def error(self, message: str) -> NoReturn:
        complain(f"{message}. See {self.prog} --help.")
        raise SystemExit(BAD_INPUT)
