"""Tells vector instructions from scalar ones by their bits, since Debian's Capstone knows no SVE, SME or VNNI."""
