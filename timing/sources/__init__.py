"""Sources observe what the program asks of a device, and tell a `Listener`. They measure no device time."""
