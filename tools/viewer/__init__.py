"""The page of `pyagent view` and `report --html`, and what feeds it."""
