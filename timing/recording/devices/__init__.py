"""What a recorder needs of a GPU, of the CPU, and of an emulated queue."""
