"""Which GPU libraries the program has loaded. Asking imports none of them."""

import sys
from typing import Any

_OTHERS = ("cupy", "jax", "tensorflow", "triton", "numba.cuda", "pycuda", "taichi", "onnxruntime", "tensorrt")


def warp_internals() -> Any:
    """Warp's private `context` module, or None if Warp has not been imported or has moved it."""
    return sys.modules.get("warp._src.context")


def warp_runtime() -> Any:
    """Return Warp's runtime, or None until Warp has started."""
    return getattr(warp_internals(), "runtime", None)


def warp_library() -> Any:
    """Warp's native library, or None until Warp has started."""
    return getattr(warp_runtime(), "core", None)


def torch_on_gpu() -> Any:
    """The `torch` module, if the program has begun to use a GPU through it."""
    torch = sys.modules.get("torch")
    cuda = getattr(torch, "cuda", None)
    return torch if cuda and hasattr(cuda, "is_initialized") and cuda.is_initialized() else None


def other_gpu_libraries() -> list[str]:
    """Return the loaded GPU libraries besides Warp, whose calls only CUPTI can see."""
    return ["torch"] * bool(torch_on_gpu()) + [name for name in _OTHERS if name in sys.modules]


def current_streams() -> list[int]:
    """The driver's handles of PyTorch's and CuPy's current streams."""
    torch, cupy = torch_on_gpu(), sys.modules.get("cupy")
    streams = [torch.cuda.current_stream().cuda_stream] if torch else []
    return [*streams, cupy.cuda.get_current_stream().ptr] if cupy and hasattr(cupy, "cuda") else streams
