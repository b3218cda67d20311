"""Who called the code at an address, by the unwind tables of its file. Only `trust` needs NumPy or knows of captures."""
