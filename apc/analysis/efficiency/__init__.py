"""How well code uses the core: its share of vector instructions, and its PMU metrics."""
