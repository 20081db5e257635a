"""A periodic cell that deforms: its motion, its stress servo, and the owner of both."""
