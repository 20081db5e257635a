"""Prints each lower bound in pyproject.toml as an exact version, in the form of a constraints file.

A resolver that is only asked to prefer low versions quietly takes a later one where the bound does not install.
"""

import re
import sys
import tomllib
from pathlib import Path


def lowest_versions(pyproject: str) -> list[str]:
    project = tomllib.loads(pyproject)["project"]
    groups = [project["dependencies"], *project["optional-dependencies"].values()]
    bounds = (re.match(r"([\w.-]+)[^;]*>=\s*([^,;\s]+)[^;]*(;.*)?", line) for group in groups for line in group)
    return [f"{bound[1]}=={bound[2]}{bound[3] or ''}" for bound in bounds if bound]


if __name__ == "__main__":
    print(*lowest_versions(Path(sys.argv[1]).read_text(encoding="utf-8")), sep="\n")
