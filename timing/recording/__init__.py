"""The recorder, and turning what the sources observed into frames."""
