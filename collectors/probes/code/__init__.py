"""Where in a file a function begins and ends. Nothing here touches a process or the kernel."""
