"""Bytes to typed messages and back. No sockets, asyncio or files."""
