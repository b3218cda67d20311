"""Sources that every Linux machine has: the kernel's statistics, memory, the user's files and the agent."""
