"""Connections, for servers and clients alike: one link's messages, each side's part, and who is admitted."""
