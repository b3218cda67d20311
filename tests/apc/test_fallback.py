"""The verdict on fallback, over layers of any runtime."""

import pytest

from pyagent.apc.analysis.networks.fallback import PlacedLayer, judge_fallback


@pytest.mark.parametrize(
    ("accelerator", "cpu"),
    [
        ("GpuAcc", "CpuRef"),
        ("QNNExecutionProvider", "CPUExecutionProvider"),
        ("CUDAExecutionProvider", "XnnpackExecutionProvider"),
        ("TfLiteGpuDelegateV2", "TfLiteXNNPackDelegate"),
        ("DSP", "CPU"),
    ],
)
def test_layers_on_the_cpu_are_named_slowest_first_with_their_share(accelerator, cpu):
    layers = [("input", None, 1), ("body", accelerator, 3), ("pad", cpu, 1), ("boxes", cpu, 5)]
    verdict = judge_fallback([PlacedLayer(*layer) for layer in layers])
    assert (verdict["verdict"], verdict["layers"], verdict["time_share_percent"]) == ("yes", ["boxes", "pad"], 60)


@pytest.mark.parametrize(
    ("backend", "asked_for", "verdict"),
    [
        ("CPU", None, "cannot tell"),
        ("CPU", "NPU", "yes"),
        ("CpuRef", "CpuAcc", "no"),
        ("NPU", None, "no"),
        (None, "NPU", "cannot tell"),
    ],
)
def test_a_model_on_one_backend_is_judged_by_what_was_asked_for(backend, asked_for, verdict):
    assert judge_fallback([PlacedLayer("only", backend, 1)], asked_for)["verdict"] == verdict


def test_there_is_no_share_when_a_layer_has_no_time():
    verdict = judge_fallback([PlacedLayer("in cycles", "DSP", None), PlacedLayer("boxes", "CPU", 1)])
    assert (verdict["verdict"], verdict["time_share_percent"]) == ("yes", None)
