"""Connections, for the agent and its clients alike: one link's messages, the client's side, and who is admitted."""
