"""The daemon: command line, admission, server, sessions, captures and launching."""
