"""What perf can count on this machine: PMUs, software events and tracepoints."""
