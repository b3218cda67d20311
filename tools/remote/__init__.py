"""Agents on other machines: finding them, and reading their captures."""
