"""One module for each host command. Each parses its flags, calls the library and prints."""
