"""ONNX Runtime's C API. It exports only the way to a table of its functions, whose order is fixed for good."""

from pyagent.collectors.probes.code.binary import Binary, Symbol
from pyagent.collectors.probes.code.machine import Machine

WAY_IN = "OrtGetApiBase"
_PLACES = {
    "OrtApis::CreateSession": 7,
    "OrtApis::Run": 9,
    "OrtApis::ReleaseSession": 95,
    "OrtApis::RunWithBinding": 133,
}


def functions_in_table(binary: Binary, machine: Machine, way_in: Symbol) -> dict[str, list[Symbol]]:
    """Empty unless exactly one table fits. `way_in` returns a structure whose first function returns the table."""

    def tables_named_by(function: int, length: int) -> list[list[int]]:
        bounds = binary.bounds(function)
        addresses = set(machine.addresses_in(bounds[0], binary.code(*bounds))) if bounds else set()
        candidates = (binary.pointers_at(address, length) for address in addresses)
        return [table for table in candidates if table and all(map(binary.is_code, table))]

    bases = tables_named_by(way_in.address, 2)
    tables = [table for base in bases for table in tables_named_by(base[0], max(_PLACES.values()) + 1)]
    if len(tables) != 1:
        return {}
    found = {name: tables[0][place] for name, place in _PLACES.items()}
    return {
        name: [Symbol(name.encode(), address, is_chosen_at_load=False)]
        for name, address in found.items()
        if (bounds := binary.bounds(address)) and bounds[0] == address
    }
