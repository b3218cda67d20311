"""How pyagent's Python API hands the agent its sheets of shared memory. See docs/regions.md.

`tools/annotate.py` is the other end. It stands alone, so it spells these constants out again.
"""

import struct

ADDRESSES = [b"\0pyagent-annotate-%d" % slot for slot in range(8)]
BEACON_PREFIX = b"\0pyagent-capture-"
LOOK_EVERY_S = 0.05  # a program that annotates notices a new capture within this time
OFFER = struct.Struct("<Bi")  # the agent's slot and the process as it knows itself; the sheet's descriptor comes along
DISTRUST = b"?"  # in place of an offer, from a program that cannot tell whose agent this is
ANSWER = struct.Struct("<16sc7xq")  # for each slot: the beacon's name, "y" or "n", until when the agent is surely there
LOSSES = struct.Struct("<32Q")  # the process's own count, then those of children that could make no sheet
LOSSES_AT, LINES_AT, SHEET_BYTES = 256, 512, 1 << 20
# Linux's numbers for sealing a sheet, which conda's builds of Python have no names for.
F_ADD_SEALS, F_GET_SEALS, F_SEAL_SEAL, F_SEAL_WRITE = 1033, 1034, 1, 8
