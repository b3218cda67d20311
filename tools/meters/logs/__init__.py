"""The text files that meters' own software saves. `log.read_log` is the one reader, for replay and for `--power`."""
