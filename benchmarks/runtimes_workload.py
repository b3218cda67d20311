"""Runs a model under `--models` in turns: without the hook, with it, and under the runtime's own profiler.

The turns are short and in one process, so a drift of the machine falls on all alike. It prints one line of JSON.
"""

import collections
import contextlib
import json
import resource
import statistics
import sys
import time
from pathlib import Path

RUNS_IN_A_TURN = 10


@contextlib.contextmanager
def unhooked(owner, name):
    hook = getattr(owner, name)
    setattr(owner, name, hook.__wrapped__)
    yield
    setattr(owner, name, hook)


def resident_bytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize()


def cpu_s(run):
    began = time.process_time()
    for _ in range(RUNS_IN_A_TURN):
        run()
    return (time.process_time() - began) / RUNS_IN_A_TURN


def pytorch_model(name):
    import torch
    from torch import nn

    def block(channels, outputs, stride):
        depthwise = nn.Conv2d(channels, channels, 3, stride, 1, groups=channels)
        pointwise = nn.Conv2d(channels, outputs, 1)
        return nn.Sequential(
            depthwise, nn.BatchNorm2d(channels), nn.ReLU(), pointwise, nn.BatchNorm2d(outputs), nn.ReLU()
        )

    if name == "convolutional":
        blocks = [block(16 << stage, 16 << (stage + at // 2), 1 + at // 2) for stage in range(4) for at in range(3)]
        return nn.Sequential(nn.Conv2d(3, 16, 3, 2, 1), *blocks), torch.ones(1, 3, 96, 96)
    if name == "tiny":
        return nn.Sequential(nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 10)), torch.ones(1, 64)
    import transformers

    model = transformers.AutoModel.from_pretrained(name)
    return model, torch.ones(1, 3, 96, 96) if "resnet" in name else torch.ones(1, 16, dtype=torch.long)


def pytorch(name, turns):
    import torch

    torch.set_num_threads(1)
    torch.set_grad_enabled(False)
    model, example = pytorch_model(name)
    model.eval()
    times, sizes, own_us = collections.defaultdict(list), [], collections.defaultdict(list)
    for _ in range(turns):
        with unhooked(torch.nn.Module, "__call__"):
            times["plain"].append(cpu_s(lambda: model(example)))
        times["hooked"].append(cpu_s(lambda: model(example)))
        sizes.append(resident_bytes())
    for _ in range(max(turns // 10, 3)):
        with unhooked(torch.nn.Module, "__call__"):
            times["beside own"].append(cpu_s(lambda: model(example)))
            with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profiler:
                times["own"].append(cpu_s(lambda: model(example)))
        operators = [event for event in profiler.events() if event.cpu_parent is None]
        for place, event in enumerate(operators):
            own_us[event.name, place % (len(operators) // RUNS_IN_A_TURN)].append(event.cpu_time_total)
    by_operator = collections.Counter()
    for (operator, _), each in own_us.items():
        by_operator[operator] += statistics.median(each)  # which the moments when another program ran do not move
    return times, sizes, by_operator


def litert(name, turns):
    from ai_edge_litert.interpreter import Interpreter

    sys.path.append(str(Path(__file__).resolve().parents[1] / "tests/models/programs"))
    from litert_models import built

    def convolutional(graph):
        for block in range(20):
            graph.convolve(f"wide {block}", 3, 8).convolve(f"narrow {block}", 1, 16).add("LOGISTIC", f"gate {block}")

    made = {"convolutional": convolutional, "tiny": lambda graph: graph.convolve("only", 1, 8)}
    source = {"model_content": built(main=made[name])} if name in made else {"model_path": name}
    with unhooked(Interpreter, "__init__"):
        plain = Interpreter(**source)
    hooked, times, sizes = Interpreter(**source), collections.defaultdict(list), []
    plain.allocate_tensors()
    hooked.allocate_tensors()
    for _ in range(turns):
        with unhooked(Interpreter, "invoke"):
            times["plain"].append(cpu_s(plain.invoke))
        times["hooked"].append(cpu_s(hooked.invoke))
        sizes.append(resident_bytes())
    return times, sizes, {}


def main(runtime, name, runs):
    times, sizes, own_us = {"pytorch": pytorch, "litert": litert}[runtime](name, int(runs) // RUNS_IN_A_TURN)
    means = {kind: statistics.fmean(each[1:]) for kind, each in times.items()}  # the first turn is cold
    print("SEEN", json.dumps({"run_s": means, "grown_bytes": sizes[-1] - sizes[len(sizes) // 2], "own_us": own_us}))


main(*sys.argv[1:])
