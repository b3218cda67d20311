"""The page as one document, with its scripts and the chart library inside."""

import base64
import hashlib
from pathlib import Path

from pyagent.wire.errors import Failure

DATA_PLACE = "<!--data-->"

_FOLDER = Path(__file__).with_name("page")
_SCRIPTS = ("text", "pieces", "reduce", "plot", "axis", "rows", "figures", "flame", "layers", "main")


def page_html() -> str:
    try:
        from plotly.offline import get_plotlyjs
    except ImportError:
        raise Failure("the page needs plotly: `sudo apt install python3-plotly`, or `pip install plotly`") from None
    scripts = [get_plotlyjs(), "\n".join(_read(f"{name}.js") for name in _SCRIPTS)]
    # Whatever a name may hold, the browser runs these two scripts and no other, and reaches no other site.
    hashes = (base64.b64encode(hashlib.sha256(script.encode()).digest()).decode() for script in scripts)
    allowed = " ".join(f"'sha256-{each}'" for each in hashes)
    policy = f"default-src 'none'; script-src {allowed}; style-src 'unsafe-inline'; img-src data:; connect-src 'self'"
    page = _read("page.html").replace(
        "<!--policy-->", f'<meta http-equiv="Content-Security-Policy" content="{policy}">'
    )
    page = page.replace("<!--style-->", f"<style>{_read('page.css')}</style>")
    return page.replace("<!--scripts-->", "".join(f"<script>{script}</script>" for script in scripts))


def _read(name: str) -> str:
    return (_FOLDER / name).read_text(encoding="utf-8")
