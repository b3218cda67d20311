"""A capture as data: its folder, decoding, function names and analysis."""
