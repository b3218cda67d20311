"""One capture: its counters, its targets, launching the program, and the queue to its readers."""
