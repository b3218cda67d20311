"""Thin wrappers of Linux: kernel files, processes and C functions. They know nothing of captures."""
