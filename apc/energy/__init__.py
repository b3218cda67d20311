"""Joules from power readings: over a range, for each call, and lining a meter up with the capture."""
