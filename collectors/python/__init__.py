"""Python stacks, read from the memory of a running CPython. Only `collector` is loaded for other programs."""
