"""One process, or several MPI ranks that each hold a box of space: how they agree, and what they exchange."""
