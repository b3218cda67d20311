"""The inputs that once crashed a parser, hung it or made it swell, and the fuzzer's own parts."""

import random

import inputs
import pytest
import targets
from support import DATA

FINDINGS = sorted((DATA / "fuzz").glob("*/*"))


@pytest.mark.parametrize("path", FINDINGS, ids=lambda path: f"{path.parent.name}/{path.name}")
def test_a_finding_is_read_or_refused_with_a_message(path):
    """Its name says which."""
    failure = targets.outcome(path.parent.name, path.read_bytes())
    assert path.name.startswith("read-" if failure is None else "refused-"), failure


@pytest.mark.parametrize("target", targets.TARGETS)
def test_a_target_reads_its_seeds(target):
    failures = [targets.outcome(target, seed) for seed in targets.TARGETS[target][1]()]
    assert failures.count(None) > len(failures) / 2, failures


def test_a_fault_is_raised_and_its_input_minimised(monkeypatch):
    monkeypatch.setitem(targets.TARGETS, "broken", (lambda pieces: 1 / (b"-1" not in pieces[-1]), None))

    def fails(data):
        try:
            targets.outcome("broken", data)
        except ZeroDivisionError:
            return True
        return False

    seed = inputs.joined(b"first", b'{"count":5}')
    changed = (inputs.mutated(seed, random.Random(number), lambda data, _: data) for number in range(5000))
    assert inputs.minimised(next(filter(fails, changed)), fails) == b"-1"
