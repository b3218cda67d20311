"""Sources of data. They know nothing of clients or of files being written."""
