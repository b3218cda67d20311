"""The hook for LiteRT, which was TensorFlow Lite: ai_edge_litert, tflite_runtime and tf.lite."""

from __future__ import annotations

from typing import Any


def attach(module: Any) -> None:
    if hasattr(module, "CompiledModel"):
        from .compiled_model import follow
    else:
        from .interpreter import follow
    follow(module)
