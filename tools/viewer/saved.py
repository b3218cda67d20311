"""A saved capture as one piece, and as a page that holds it."""

import base64
import zlib

from pyagent.apc.analysis.curves import Curves
from pyagent.apc.analysis.profile.functions import Profile
from pyagent.apc.analysis.schema import Summary
from pyagent.apc.model.capture import Capture
from pyagent.tools.output_file import output_file
from pyagent.tools.viewer.html import DATA_PLACE, page_html
from pyagent.tools.viewer.pieces import Piece, encode_piece
from pyagent.tools.viewer.scene import samples, scene, waits
from pyagent.wire.text import printable

_BYTES_PER_ELEMENT = 3 << 20  # a browser limits the length of a text


def whole_piece(capture: Capture, profile: Profile, summary: Summary, report: str) -> Piece:
    whole = scene(capture, Curves(with_stretches=True))
    whole["samples"], whole["report"] = {**samples(profile), "waits": waits(capture, profile)}, report
    whole["warnings"] = list(map(printable, summary["warnings"]))
    return encode_piece(whole)


def write_page(path: str, capture: Capture, profile: Profile, summary: Summary, report: str) -> None:
    before, _, after = page_html().partition(DATA_PLACE)
    packer = zlib.compressobj(level=1)
    packed = b"".join([*map(packer.compress, whole_piece(capture, profile, summary, report)), packer.flush()])
    assert capture.contents.folder is not None
    with output_file(path, capture.contents.folder) as file:
        file.write(before.encode())
        for at in range(0, len(packed), _BYTES_PER_ELEMENT):
            text = base64.b64encode(packed[at : at + _BYTES_PER_ELEMENT])
            file.write(b'<script type="application/zlib">%s</script>\n' % text)
        file.write(after.encode())
