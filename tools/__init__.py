"""What a person runs. Nothing here but the agent itself needs Linux."""
