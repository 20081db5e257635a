"""What every solver shares: the base class, errors, memory checks and reductions."""
