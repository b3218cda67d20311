"""Python imports this at its start, since the agent has put this folder on PYTHONPATH.

It imports nothing new, and leaves all other work until a module that it waits for has been imported. Any Python must
be able to read it, even one that is too old to be profiled.
"""

import os
import sys


def _start():  # type: () -> None
    here = os.path.dirname(os.path.abspath(__file__))
    sys.path[:] = [each for each in sys.path if os.path.abspath(each) != here]
    sys.path_importer_cache.pop(here, None)
    machinery = sys.modules["_frozen_importlib"], sys.modules["_frozen_importlib_external"]
    spec = machinery[1].spec_from_file_location("_pyagent_inject", os.path.join(os.path.dirname(here), "__init__.py"))
    package = sys.modules[spec.name] = machinery[0].module_from_spec(spec)
    spec.loader.exec_module(package)
    package.start()


_start()

# The sitecustomize that Python would have found takes this one's place. If there is none, `site` expects the error.
_this = sys.modules.pop("sitecustomize")
__import__("sitecustomize")
