"""Uses LiteRT in many ways, and prints its results and what its own clock saw."""

import contextlib
import hashlib
import json
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from ai_edge_litert.compiled_model import CompiledModel, HardwareAccelerator
from ai_edge_litert.interpreter import Interpreter, OpResolverType, load_delegate
from litert_models import SIDE, built, for_the_delegate, mixed

PICTURE = np.random.default_rng(0).random((1, SIDE, SIDE, 8), np.float32)
results, seconds = {}, {}


def saved(name, **signatures):
    Path(name).write_bytes(built(**signatures))
    return name


def keep(name, output):
    results[name] = hashlib.sha256(output.tobytes()).hexdigest()


def run(name, interpreter, count, picture=PICTURE):
    interpreter.allocate_tensors()
    for _ in range(count):
        interpreter.set_tensor(0, picture)
        began = time.clock_gettime(time.CLOCK_MONOTONIC_RAW)
        interpreter.invoke()
        seconds.setdefault(name, []).append(time.clock_gettime(time.CLOCK_MONOTONIC_RAW) - began)
    keep(name, interpreter.get_tensor(interpreter.get_output_details()[0]["index"]))


def plain():
    run("mixed", Interpreter(saved("mixed.tflite", main=mixed)), 100)
    without = OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
    run("builtin", Interpreter(saved("builtin.tflite", main=mixed), experimental_op_resolver_type=without), 3)


def resized_after_an_error():
    interpreter = Interpreter(Path(saved("resized.tflite", main=mixed)))
    try:
        interpreter.invoke()
    except RuntimeError as error:
        results["error"] = str(error)
        run("resized", interpreter, 2)  # which LiteRT refuses if the traceback holds the native interpreter
    interpreter.resize_tensor_input(0, [2, SIDE, SIDE, 8])
    run("resized", interpreter, 3, np.concatenate([PICTURE, PICTURE]))


def one_for_each_request():
    content = built(main=lambda graph: graph.convolve("only", 3, 8))
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: run("requests", Interpreter(model_content=content), 2), range(30)))


def shared_by_threads():
    """LiteRT refuses whichever thread comes second, and that may be all of them, so one run is made alone."""
    interpreter = Interpreter(saved("shared.tflite", main=lambda graph: graph.normalize("a").convolve("b", 3, 8)))
    interpreter.allocate_tensors()

    def has_run(_):
        with contextlib.suppress(RuntimeError):
            return interpreter.invoke() is None
        return False

    with ThreadPoolExecutor(3) as pool:
        seconds["shared runs"] = has_run(None) + sum(pool.map(has_run, range(300)))


def signatures():
    interpreter = Interpreter(saved("two.tflite", encode=mixed, decode=lambda graph: graph.normalize("alone")))
    for key, count in {"encode": 4, "decode": 5}.items():
        runner = interpreter.get_signature_runner(key)
        keep(key, np.array([runner(x=PICTURE)["y"] for _ in range(count)]))


def delegated():
    for name, make in {"npu.tflite": for_the_delegate, "refused.tflite": mixed}.items():
        run(name, Interpreter(saved(name, main=make), experimental_delegates=[load_delegate(sys.argv[1])]), 12)


def compiled():
    for name, hardware in {"compiled.tflite": 0, "no npu.tflite": HardwareAccelerator.NPU}.items():
        model = CompiledModel.from_file(saved(name, main=mixed), HardwareAccelerator.CPU | hardware)
        inputs, outputs = model.create_input_buffers(0), model.create_output_buffers(0)
        inputs[0].write(PICTURE)
        for _ in range(3):
            model.run_by_index(0, inputs, outputs)
            model.run_by_name("main", {"x": inputs[0]}, {"y": outputs[0]})
        keep(name, outputs[0].read(PICTURE.size, np.float32))
        results[f"delegation of {name}"] = model.get_delegation_metrics()


for use in sys.argv[2:]:
    globals()[use]()
print(json.dumps({"results": results, "seconds": seconds}))
