"""Commands that install what a CUDA 12 driver needs. Each runs as it stands in bash and in PowerShell."""

import importlib.util
import platform
import re
import sys

from timing.support.processes import quoted

CUPTI_PACKAGES = {13: "nvidia-cuda-cupti", 12: "nvidia-cuda-cupti-cu12"}
_RELEASES = "https://github.com/NVIDIA/warp/releases/download"
_WHEEL_TAGS = {
    ("linux", "x86_64"): "manylinux_2_28_x86_64",
    ("linux", "aarch64"): "manylinux_2_34_aarch64",
    ("win32", "AMD64"): "win_amd64",
}


def install_command(*packages: str) -> str:
    """The command that installs packages for this interpreter."""
    if importlib.util.find_spec("pip") is None:  # An environment that uv made has no pip.
        return f"uv pip install --python {quoted(sys.executable)} {' '.join(packages)}"
    # PowerShell takes a line that begins with a quote for a string, so only the parts that need quotes get them.
    python = "/".join(part and quoted(part) for part in sys.executable.replace("\\", "/").split("/"))
    return f"{python} -m pip install {' '.join(packages)}"


def cuda_12_wheel(warp_version: str) -> str | None:
    """The address of Warp's CUDA 12 build for this platform, or None if NVIDIA publishes none."""
    tag = _WHEEL_TAGS.get((sys.platform, platform.machine()))
    if tag is None or not re.fullmatch(r"[\d.]+", warp_version):
        return None
    return f"{_RELEASES}/v{warp_version}/warp_lang-{warp_version}+cu12-py3-none-{tag}.whl"
