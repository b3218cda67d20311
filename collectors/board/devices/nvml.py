"""NVIDIA's management library, which alone knows the load of Jetson Thor's GPU."""

from typing import Any

from pyagent.collectors.base import Gap

LIBRARY = "libnvidia-ml.so.1"


class Utilization:
    """Reads the percentage of time in which the first GPU ran a kernel. The library is loaded at the first read."""

    def __init__(self) -> None:
        self._library: Any = None

    def read(self) -> int | Gap:
        import ctypes

        if self._library is None:
            library = ctypes.CDLL(LIBRARY)
            if error := library.nvmlInitWithFlags(0):
                return Gap(f"{LIBRARY} does not start: error {error}")
            self._library = library
        device, gpu_and_memory = ctypes.c_void_p(), (ctypes.c_uint * 2)()
        error = self._library.nvmlDeviceGetHandleByIndex_v2(0, ctypes.byref(device))
        error = error or self._library.nvmlDeviceGetUtilizationRates(device, gpu_and_memory)
        return Gap(f"{LIBRARY} gives no load: error {error}") if error else int(gpu_and_memory[0])

    def close(self) -> None:
        if self._library is not None:
            self._library.nvmlShutdown()
        self._library = None
