"""Particle simulations for NVIDIA Warp. `python -m warp_examples` lists them."""

import sys

if sys.argv[:1] == ["-m"]:  # still importing for `python -m`, before any handler of Ctrl-C is in place
    _report = sys.excepthook
    sys.excepthook = lambda kind, *rest: None if kind is KeyboardInterrupt else _report(kind, *rest)
