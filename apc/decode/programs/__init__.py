"""The byte streams that profiled programs send."""
