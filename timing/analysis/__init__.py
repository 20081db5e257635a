"""Pure functions of a run. Nothing here measures, reads a file or draws."""
