"""`timing.bench`, which times one call, and the probes, which time the device itself."""
