"""The protocols that profiled programs speak: annotations and Arm NN's timeline."""
