"""Expected errors. The command line prints each as one message."""

from timing.support.units import shortened


class InputError(ValueError):
    """A flag, file or parameter is wrong, or asks for more than the device has. Exit status 2."""

    def __str__(self) -> str:
        return shortened(super().__str__())


class UnusableStateError(InputError):
    """A saved state is intact, but cannot resume with these settings. The message follows the file's name."""


class SimulationError(RuntimeError):
    """A run cannot go on and still be right. Exit status 1."""
