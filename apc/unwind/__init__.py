"""Who called the code at an address, by the unwind tables of its file. Only `trust` knows of captures."""
