"""Finding GPUs, NPUs and DSPs, and the sources that each offers: one module for each family of drivers."""
