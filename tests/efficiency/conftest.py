import pytest
from support import ROOT


@pytest.fixture(scope="session")
def loops(build):
    return build("loops", "-O3", source=str(ROOT / "tests/efficiency/loops.c"))


@pytest.fixture(scope="session")
def fault_pmu(build):
    return [
        "env",
        "LD_PRELOAD=" + build("fault_pmu.so", "-shared", "-fPIC", source=str(ROOT / "tests/efficiency/fault_pmu.c")),
    ]
