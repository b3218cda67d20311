"""Which rails of a Jetson make up its total."""

from collections.abc import Sequence
from typing import NamedTuple


class Wiring(NamedTuple):
    separate: tuple[str, ...]  # together they supply the whole module, and none supplies another
    inside: tuple[str, ...] = ()  # supplied by one of those


_MODULE_INPUTS = ("VDD_IN", "POM_5V_IN")
_THOR_INPUT, _ONLY_ON_THOR = "VIN", "VDD_CPU_SOC_MSS"
_WITHOUT_AN_INPUT = (
    Wiring(("GPU", "CPU", "SOC", "CV", "VDDRQ", "SYS5V")),  # AGX Xavier
    Wiring(("VDD_GPU_SOC", "VDD_CPU_CV", "VIN_SYS_5V0"), inside=("VDDQ_VDD2_1V8AO",)),  # AGX Orin
)


def is_input(label: str, all_labels: Sequence[str]) -> bool:
    """Any board may have a rail called VIN, so that name counts only beside Thor's other rails."""
    return label in _MODULE_INPUTS or (label == _THOR_INPUT and _ONLY_ON_THOR in all_labels)


def separate_rails(labels: Sequence[str]) -> tuple[str, ...]:
    """The rails to add up, given those of all INA3221 chips. Empty unless they are just those of a known module."""
    for wiring in _WITHOUT_AN_INPUT:
        if sorted(label for label in labels if label not in wiring.inside) == sorted(wiring.separate):
            return wiring.separate
    return ()
