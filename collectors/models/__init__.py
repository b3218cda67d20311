"""The models that a program runs: their inferences and layers. `inject/` holds what runs inside the program."""
