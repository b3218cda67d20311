"""A capture's binary data: frames, packed integers and perf records."""
