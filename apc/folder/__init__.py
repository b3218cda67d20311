"""The .apc folder: gatord's files, and pyagent's journal beside them. See docs/protocol.md."""

DATA = "0000000000"
CAPTURED = "captured.xml"
COUNTERS = "counters.xml"
EVENTS = "events.xml"
LOG = "gator-log.txt"
JOURNAL = "pyagent.jsonl"
FILES = frozenset((DATA, CAPTURED, COUNTERS, EVENTS, LOG, JOURNAL))

LENGTH_BYTES = 4  # before each frame in DATA
