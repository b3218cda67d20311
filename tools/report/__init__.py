"""A capture's summary as text, beside a baseline, and as a gate for CI."""
