"""The structs and columns that kernels share, and the checkpoint that a run starts from."""
