"""Uses PyTorch in many ways, checks that each behaves as ever, and prints what its own clock saw."""

import collections
import copy
import gc
import io
import json
import os
import pickle
import time
import warnings
import weakref
from concurrent.futures import ThreadPoolExecutor

import torch
from torch import nn

torch.set_num_threads(1)
torch.set_grad_enabled(False)
X = torch.ones(2, 4)
seconds = collections.defaultdict(list)


def now():
    return time.clock_gettime(time.CLOCK_MONOTONIC_RAW)


def spin(name, length_s):
    began = now()
    while now() < began + length_s:
        pass
    seconds[name].append(now() - began)


class Spin(nn.Module):
    def __init__(self, name, length_s):
        super().__init__()
        self.name, self.length_s = name, length_s

    def forward(self, x):
        spin(self.name, self.length_s)
        return x


class Timed(nn.Module):
    def __init__(self):
        super().__init__()
        self.block = nn.Sequential(nn.LazyLinear(4), nn.Sequential(Spin("slow", 2e-3)))
        self.shared, self.unused = Spin("shared", 2e-4), nn.Tanh()
        self.attention = nn.MultiheadAttention(4, 1)  # it has a module that it never calls
        self.normed = nn.utils.parametrizations.weight_norm(nn.Linear(4, 4))

    def forward(self, x):
        x = self.shared(self.block(self.shared(x)))
        spin("between", 1e-3)
        return nn.ReLU()(self.normed(self.attention(x, x, x)[0]))


class Plain(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Linear(4, 4), nn.ReLU()

    def forward(self, x):
        return self.second(self.first(x))


class Threaded(Plain): ...


class Failing(Plain): ...


class Copied(Plain): ...


class Forked(Plain): ...


class Converted(Plain): ...


class Scripted(Plain): ...


class Quantized(Plain): ...


class OwnCall(nn.Linear):
    def __call__(self, *arguments, **keywords):
        return super().__call__(*arguments, **keywords)


class OnGpu(nn.Parameter):
    """A stand-in for a tensor on a GPU."""

    __torch_function__ = torch._C._disabled_torch_function_impl
    device = torch.device("cuda")


class Queued(nn.Module):
    def __init__(self):
        super().__init__()
        self.body, self.head = nn.Linear(4, 4, bias=False), nn.Linear(4, 4)
        self.body.weight = OnGpu(torch.ones(4, 4))

    def forward(self, x):
        return self.head(self.body(x))


def timed():
    model = Timed()
    for _ in range(60):
        began = now()
        model(X)
        seconds["whole"].append(now() - began)


def threaded():
    model = Threaded()
    with ThreadPoolExecutor(4) as pool:
        assert all(torch.equal(each, model.first.forward(X).relu()) for each in pool.map(model, [X] * 400))


def failing():
    model = Failing()
    for _ in range(30):
        try:
            model(torch.ones(3))
        except RuntimeError as error:
            assert "shapes cannot be multiplied" in str(error) and error.__context__ is None
        model(x=X)


def copied():
    model = Copied()
    attributes, pickled = set(vars(model)), pickle.dumps(model)
    expected = model(X)
    torch.save(model, file := io.BytesIO())
    assert set(vars(model)) == attributes and len(pickle.dumps(model)) == len(pickled)
    assert b"pyagent" not in file.getvalue()
    for other in (copy.deepcopy(model), pickle.loads(pickled), *(copy.deepcopy(model) for _ in range(20))):
        assert torch.equal(other(X), expected)
    gc.disable()
    reference = weakref.ref(model)
    del model
    assert reference() is None
    gc.enable()


def forked():
    (model := Forked())(X)
    if not (child := os.fork()):
        model(X), model(X)
        os._exit(0)
    assert os.waitpid(child, 0)[1] == 0


def converted():
    model = Converted()
    torch.__future__.set_swap_module_params_on_conversion(True)  # which refuses a tensor that has a weak reference
    for _ in range(200):
        model(X)
    model.double()
    for _ in range(7):
        model(X.double())


def scripted():
    model = Scripted()
    expected = model(X)
    forms = torch.jit.script(model), torch.jit.trace(model, X, check_trace=False)
    assert all(torch.equal(form(X), expected) for form in forms)
    assert [node.target for node in torch.fx.symbolic_trace(model).graph.nodes] == ["x", "first", "second", "output"]
    assert torch.export.export(model, (X,)).graph


def compiled():
    graphs = []

    def backend(graph, inputs):
        graphs.append(graph)
        return graph.forward

    # More of them than dynamo keeps graphs for one function.
    for number in range(10):
        exec(f"class Compiled{number}(Plain):\n def forward(self, x): return self.second(self.first(x))", globals())
        model = globals()[f"Compiled{number}"]()
        model.first = OwnCall(4, 4)
        fast = torch.compile(model, backend=backend, fullgraph=True)
        assert all(torch.equal(fast(X), model.first.forward(X).relu()) for _ in range(3))
    assert len(graphs) == 10

    class Broken(Plain):
        def forward(self, x):
            x = self.first(x)
            torch._dynamo.graph_break()
            return self.second(x)

    (model := Broken()).compile(backend=backend)
    model(X), model(X)
    assert len(graphs) == 12


def quantized():
    with warnings.catch_warnings(action="ignore"):
        torch.ao.quantization.quantize_dynamic(Quantized(), {nn.Linear})(X)


def queued():
    model = Queued()
    for _ in range(3):
        model(X)


for use in (timed, threaded, failing, copied, forked, converted, scripted, compiled, quantized, queued):
    use()
print(json.dumps(seconds))
