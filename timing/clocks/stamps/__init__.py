"""One-thread kernels that write the time into a ring in host memory. They time the scopes inside a graph."""
