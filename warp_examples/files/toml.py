"""TOML, within limits that keep its parser quick."""

import re
import tomllib
from pathlib import Path
from typing import Any

from timing.support.units import size
from warp_examples.errors import InputError
from warp_examples.files.compressed import read_bytes
from warp_examples.files.text import require_text, text_of

MOST_BYTES = 64_000_000
DEEPEST = 32
"""The limit on nested brackets, and on the parts of a dotted key."""
LONGEST_WORD = 100
"""The limit for a number, or for a key that is not in quotes [characters]."""
_TEXT_OR_COMMENT = re.compile(
    r'"""(?:\\.|[^"\\]|"(?!""))*+"{0,5}'
    r"|'''(?:[^']|'(?!''))*+'{0,5}"
    r'|"(?:\\.|[^"\\\n])*+"?'
    r"|'[^'\n]*+'?"
    r"|#[^\n]*+",
    re.DOTALL,
)
_LONG_KEY = re.compile(rf"(?:\.[ \t]*+[\w-]++[ \t]*+){{{DEEPEST}}}")
_LONG_WORD = re.compile(rf"(?<!\w)\w{{{LONGEST_WORD + 1}}}")


def _require_within_limits(text: str) -> None:
    # Each string and comment becomes one letter, and keeps its line ends so that the lines still count.
    bare = _TEXT_OR_COMMENT.sub(lambda match: "s" + "\n" * match[0].count("\n"), text)

    def refusal(place: re.Match[str], reason: str) -> InputError:
        line = 1 + bare.count("\n", 0, place.start())
        return InputError(f"line {line}: {reason}")

    if word := _LONG_WORD.search(bare):
        raise refusal(word, f"a number or a key has over {LONGEST_WORD} characters")
    if key := _LONG_KEY.search(bare):
        raise refusal(key, f"a key has over {DEEPEST} parts")
    depth = 0
    for bracket in re.finditer(r"[\[\]{}]", bare):
        depth += 1 if bracket[0] in "[{" else -1
        if depth > DEEPEST:
            raise refusal(bracket, f"lists or tables are nested over {DEEPEST} deep")


def parse_toml(text: str) -> dict[str, Any]:
    """Raises `InputError` past a limit, and `tomllib.TOMLDecodeError` for what is not TOML."""
    _require_within_limits(text)
    return tomllib.loads(text)


def read_toml(path: Path) -> dict[str, Any]:
    if path.is_file() and path.stat().st_size > MOST_BYTES:
        raise InputError(f"{path} is over {size(MOST_BYTES)}; put its meshes and particles in files of their own")
    text = text_of(read_bytes(path), path)
    require_text(text, path)
    try:
        return parse_toml(text)
    except InputError as error:
        raise InputError(f"{path}, {error}") from None
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path} is not valid TOML: {error}") from None
