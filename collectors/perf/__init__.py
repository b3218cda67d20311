"""Everything that comes from perf_event_open."""
