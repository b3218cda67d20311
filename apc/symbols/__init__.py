"""Function names for the addresses in a capture."""
