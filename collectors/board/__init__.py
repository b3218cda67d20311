"""Accelerators, power and temperatures, found by looking at the board. None of this has run on real hardware."""
