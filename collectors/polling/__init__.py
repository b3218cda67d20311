"""The threads that read polled sources on time, and the encoding of what they read."""
