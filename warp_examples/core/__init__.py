"""What every solver shares: the base class, the checks of arguments and of memory, and reductions."""
