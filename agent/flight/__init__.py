"""The flight recorder of `--last`: a capture that stays in memory until something asks for a save."""
