"""What profiled programs say about themselves: Arm NN and annotations. All of it is untrusted."""
