"""Opens a saved capture as the model."""

from pyagent.apc.folder.reader import FolderReader
from pyagent.apc.model.capture import Capture
from pyagent.apc.model.contents import Contents, in_memory

CHUNK_BYTES = 4 << 20  # of frames, decoded at once
IN_MEMORY_BYTES = 16 << 20  # the blocks of a larger capture are kept in a file
WORTH_KEEPING_BYTES = 64 << 20  # and from this size on, that file stays for the next time


def open_capture(name: str) -> Capture:
    reader = FolderReader(name)
    if reader.data_bytes <= IN_MEMORY_BYTES:
        blocks = [in_memory(block) for chunk in reader.chunks(CHUNK_BYTES) for block in chunk]
        facts, is_complete = reader.decoder.facts, reader.is_complete
    else:
        from pyagent.apc.folder.cache import Cache, Decoded

        if (decoded := (cache := Cache(reader.path)).load()) is None:
            cache.begin(reader.data_bytes >= WORTH_KEEPING_BYTES)
            blocks = [cache.store(block) for chunk in reader.chunks(CHUNK_BYTES) for block in chunk]
            decoded = Decoded(reader.decoder.facts, reader.is_complete, blocks)
            cache.finish(decoded.facts, decoded.is_complete)
        facts, is_complete, blocks = decoded
    title = reader.path.absolute().name
    return Capture(
        Contents(title, reader.path, is_complete, reader.captured, reader.counters, reader.journal, facts, blocks)
    )
