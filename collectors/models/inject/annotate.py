"""`tools/annotate.py` under a name of this package: a private copy, which the program's own never meets."""

import os
from importlib.machinery import SourceFileLoader

_path = os.path.abspath(os.path.join(__file__, "..", "..", "..", "..", "tools", "annotate.py"))
exec(SourceFileLoader(__name__, _path).get_code(__name__) or "")
