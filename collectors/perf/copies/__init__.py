"""The registers and copies of the stack that samples hold, and how `--unwind dwarf` makes call chains of them."""
