"""The daemon: its command line, its settings and its own process."""
