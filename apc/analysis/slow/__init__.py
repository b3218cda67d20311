"""Why calls were slow, and where threads spent their time off the CPU. `calls` and `off_cpu` give the answers."""
