"""The decoder, on frames that are in no folder."""

from pyagent.apc.decode.timeline import Decoder


def decode_frames(frames, counters):
    decoder = Decoder(counters)
    for frame in frames:
        decoder.feed(frame)
    return decoder.take()
