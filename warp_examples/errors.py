"""Expected errors. The command line prints each as one message."""


class InputError(ValueError):
    """A flag, file or parameter is wrong, or asks for more than the device has. Exit status 2."""


class SimulationError(RuntimeError):
    """A run cannot go on and still be right. Exit status 1."""
