"""The protocol's XML documents: sessions, choices of counters, and descriptions of a capture."""
