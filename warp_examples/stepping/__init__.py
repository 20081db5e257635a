"""A frame that runs on the device alone: steps, the sorts between them, and the faults that stop both."""
