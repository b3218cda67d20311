"""The page as one document, with its style and its modules inside."""

import base64
import json
import secrets
from pathlib import Path

DATA_PLACE = "<!--data-->"

_FOLDER = Path(__file__).with_name("page")


def page_html() -> str:
    # One file has no neighbours to import from, so an import map gives each module an address that holds its text.
    imports = {f"page/{path.name}": _as_address(path) for path in sorted(_FOLDER.glob("*.js"))}
    # Whatever a name may hold, the browser runs only scripts with this nonce and their imports, and reaches no site.
    nonce = secrets.token_urlsafe(16)
    policy = f"default-src 'none'; script-src 'nonce-{nonce}'; style-src 'unsafe-inline'; img-src data:"
    parts = {
        "policy": f'<meta http-equiv="Content-Security-Policy" content="{policy}; connect-src \'self\'">',
        "style": f"<style>{(_FOLDER / 'page.css').read_text(encoding='utf-8')}</style>",
        "scripts": f'<script type="importmap" nonce="{nonce}">{json.dumps({"imports": imports})}</script>\n'
        f'<script type="module" nonce="{nonce}">import "page/main.js";</script>',
    }
    page = (_FOLDER / "page.html").read_text(encoding="utf-8")
    for name, part in parts.items():
        page = page.replace(f"<!--{name}-->", part)
    return page


def _as_address(module: Path) -> str:
    named = module.read_bytes() + f"//# sourceURL=page/{module.name}\n".encode()  # for the browser's debugger
    return f"data:text/javascript;base64,{base64.b64encode(named).decode()}"
