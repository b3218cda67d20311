"""Samples as named stacks: functions, lines, callers and Python frames."""
