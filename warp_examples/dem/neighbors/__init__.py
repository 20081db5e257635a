"""The one list of contacts: how it is laid out, filled and remembered, and how its forces are summed."""
