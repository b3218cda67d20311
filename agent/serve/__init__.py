"""Serving clients: the server, sessions and their roles, joining, and being discovered."""
