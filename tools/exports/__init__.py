"""A capture in the formats of other tools."""
