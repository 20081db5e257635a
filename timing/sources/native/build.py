"""Builds the listener for every platform: python -m timing.sources.native.build [FOLDER]

The libraries are committed, so that installing needs no compiler. Zig, from the extra `dev`, cross-compiles them to the
same bytes on any machine, and a test checks that the committed ones are those of the source.
"""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).parent
TARGETS = {
    "listener-linux-x86_64.so": "x86_64-linux-gnu.2.17",
    "listener-linux-aarch64.so": "aarch64-linux-gnu.2.17",
    "listener-win32-amd64.dll": "x86_64-windows-gnu",
}
_FLAGS = ("-shared", "-O2", "-s", "-g0", "-fvisibility=hidden", "-Wall", "-Werror", "-Wno-missing-field-initializers")


def build(name: str, folder: Path) -> Path:
    sources = sorted(source.name for source in HERE.glob("*.c"))
    with tempfile.TemporaryDirectory() as scratch:  # the linker leaves other files beside a Windows library
        built = Path(scratch, name)
        command = [sys.executable, "-m", "ziglang", "cc", "-target", TARGETS[name], *_FLAGS, *sources, "-o", str(built)]
        subprocess.run(command, cwd=HERE, check=True)
        return Path(shutil.copyfile(built, folder / name))


if __name__ == "__main__":
    for library in TARGETS:
        print(build(library, Path(sys.argv[1]) if sys.argv[1:] else HERE))
