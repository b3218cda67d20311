"""The figures of a capture. Each is worked out here, once, and every view shows what it is given."""
