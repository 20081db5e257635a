"""What every other layer may use: units, errors, text, and opening outputs."""

VERSION = "0.1.0"
