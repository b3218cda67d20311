"""What the agent and the host commands share at a terminal: flags, tables, units and progress."""
