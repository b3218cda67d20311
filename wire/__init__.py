"""Bytes to typed messages and back. No sockets, no asyncio, no files."""
