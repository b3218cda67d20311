"""Function names and source lines for the addresses in a capture: where to look, and which answer to trust."""
