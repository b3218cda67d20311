"""How polled sources are read: the files, the threads that read on time, and the encoding of what they read."""
