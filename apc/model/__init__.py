"""The read-only model of a capture, live or saved: its data in blocks, read through a range and a filter."""
