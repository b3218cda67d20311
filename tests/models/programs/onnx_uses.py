"""The ways in which programs use ONNX Runtime. Each case has a model file of its own name, and prints what it saw."""

import atexit
import ctypes
import gc
import hashlib
import inspect
import json
import multiprocessing
import os
import pickle
import queue
import shutil
import signal
import sys
import threading
import time
import warnings

import numpy as np
import onnxruntime as ort

MODELS = os.environ["MODELS"]
X = {"x": np.linspace(-1, 1, 64 * 256, dtype=np.float32).reshape(64, 256)}
CPU = "CPUExecutionProvider"
kept = []


def options(threads=1, **settings):
    made = ort.SessionOptions()
    made.intra_op_num_threads, made.log_severity_level = threads, 4
    made.add_session_config_entry("session.intra_op.allow_spinning", "0")
    for name, value in settings.items():
        setattr(made, name, value)
    return made


def load(name, given=None, model="dense", providers=(CPU,)):
    if not os.path.exists(path := f"{name}.onnx"):
        shutil.copy(f"{MODELS}/{model}.onnx", path)
    return ort.InferenceSession(path, given or options(), list(providers))


def run(session, times=1):
    return [hashlib.md5(session.run(None, X)[0]).hexdigest() for _ in range(times)][-1]


def in_threads(count, work):
    threads = [threading.Thread(target=work) for _ in range(count)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()


def many():
    return run(load("many"), 100)


def few():
    kept.append(load("few"))
    return run(kept[-1], 3)


def methods():
    session, answers = load("methods", options(threads=2)), queue.Queue()
    value = ort.OrtValue.ortvalue_from_numpy(X["x"])
    results = [session.run(["y"], X)[0], session.run_with_ort_values(["y"], {"x": value})[0].numpy()]
    binding = session.io_binding()
    binding.bind_cpu_input("x", X["x"])
    binding.bind_output("y")
    session.run_with_iobinding(binding)
    results += binding.copy_outputs_to_cpu()
    native = ort.capi._pybind_state
    feeds, fetches = native.OrtValueVector(), native.OrtValueVector()
    feeds.push_back(value._get_c_value())
    device = native.OrtDevice(native.OrtDevice.cpu(), native.OrtDevice.default_memory(), 0)
    session.run_with_ortvaluevector(ort.RunOptions(), ["x"], feeds, ["y"], fetches, [device])
    results.append(fetches[0].numpy())

    def answer(outputs, mine, error):
        answers.put((outputs[0].copy(), mine, error))

    session.run_async(["y"], X, answer, "mine")
    first = answers.get()
    session.run_async(["y"], X, user_data="mine", callback=answer)
    second = answers.get()
    kept.append(session)  # which must outlive its callbacks
    return [[hashlib.md5(each).hexdigest() for each in (*results, first[0], second[0])], first[1:], second[1:]]


def threads():
    session = load("threads")
    in_threads(4, lambda: run(session, 30))


def shared_options():
    given = options()
    in_threads(4, lambda: run(load(f"shared-{threading.current_thread().name[7]}", given), 2))
    return [given.enable_profiling, given.profile_file_prefix]


def one_for_each_request():
    before = len(os.listdir("/proc/self/fd"))
    for _ in range(40):
        run(load("request"))
    return len(os.listdir("/proc/self/fd")) - before


def from_bytes():
    with open(f"{MODELS}/dense.onnx", "rb") as file:
        return run(ort.InferenceSession(file.read(), providers=ort.get_available_providers()), 2)


def names():
    return run(load("names", model="names"))


def loop():
    results = [run(load(name, model=name), 2) for name in ("loop", "long-loop", "open-loop", "constant-loop")]
    load("saved", options(optimized_model_filepath="flat.ort"), "long-loop")
    results.append(run(ort.InferenceSession("flat.ort", options())))
    os.environ["PYAGENT_ONNX_LOOPS"] = "1"
    return [*results, run(load("wanted-loop", model="open-loop"))]


def parallel():
    return run(load("parallel", options(execution_mode=ort.ExecutionMode.ORT_PARALLEL, inter_op_num_threads=2)), 2)


def absent_provider():
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        run(load("absent", providers=["CUDAExecutionProvider", CPU]))
    return [(str(each.message), each.filename, each.lineno) for each in caught]


def other_providers():
    run(session := load("reset"), 2)
    session.set_providers([CPU])
    return run(session, 3)


def mistakes():
    session, errors = load("mistakes"), []
    for attempt in (
        lambda: session.run(None, {}),
        lambda: session.run(None, {"x": np.zeros(3, np.float32)}),
        lambda: session.run(),
        lambda: session.run_async(None, {}, print, None),
        lambda: ort.InferenceSession("missing.onnx"),
        lambda: ort.InferenceSession(b"no model", options()),
        lambda: pickle.dumps(session),
    ):
        try:
            attempt()
        except Exception as error:
            errors.append(f"{type(error).__name__}: {error} after {error.__context__!r}")
    return [errors, run(session)]


def looks():
    given = options()
    session = load("looks", given)
    run(session)
    seen = [(each.enable_profiling, each.profile_file_prefix) for each in (given, session.get_session_options())]
    methods = [getattr(session, name) for name in ("run", "run_async", "end_profiling")]
    described = [(each.__qualname__, each.__doc__, str(inspect.signature(each))) for each in methods]
    return [seen, described, sorted(vars(session)), session.get_profiling_start_time_ns(), session.end_profiling()]


def runs_in(path):
    with open(path) as file:
        count = [event["name"] for event in json.load(file)].count("model_run")
    os.remove(path)
    return count


def own_profile():
    run(session := load("own", options(enable_profiling=True, profile_file_prefix="mine")), 50)
    path = session.end_profiling()
    return [path[:5], runs_in(path), session.end_profiling(), run(session)]


def own_profile_left_to_the_runtime():
    run(load("left", options(enable_profiling=True, profile_file_prefix="left-profile")), 4)
    gc.collect()
    return [runs_in(name) for name in os.listdir() if name.startswith("left-profile")]


def work_forked(session):
    run(session, 3)


def work_spawned():
    run(load("spawned"), 20)


def workers():
    run(session := load("forked"))
    started = [multiprocessing.get_context("fork").Process(target=work_forked, args=[session]) for _ in range(2)]
    started.append(multiprocessing.get_context("spawn").Process(target=work_spawned))
    for process in started:
        process.start()
    for process in started:
        process.join()
    return [process.exitcode for process in started]


ORDINARY = [
    *(workers, many, few, methods, threads, shared_options, one_for_each_request, from_bytes, names, loop, parallel),
    *(absent_provider, other_providers, mistakes, looks, own_profile, own_profile_left_to_the_runtime),
]


def clocked():
    """Each run is long, and unlike the one before."""
    session, spans = load("clocked"), []
    for rows in range(1, 41):
        feed = {"x": np.ones((100 * rows, 256), np.float32)}
        began = time.clock_gettime_ns(time.CLOCK_MONOTONIC_RAW)
        session.run(None, feed)
        spans.append(time.clock_gettime_ns(time.CLOCK_MONOTONIC_RAW) - began)
    return spans


def same_profile():
    """The program's own profile is the one that the layers come from, so the two have to agree exactly."""
    run(session := load("same", options(enable_profiling=True)), 10)
    with open(session.end_profiling()) as file:
        events = [each for each in json.load(file) if each["name"].endswith("_kernel_time")]
    kinds = {each["args"]["op_name"] for each in events}
    return {kind: sum(each["dur"] for each in events if each["args"]["op_name"] == kind) for kind in kinds}


def daemon():
    session = load("daemon")
    os.closerange(3, 1000)
    logs = [open(f"log-{number}", "w") for number in range(20)]  # noqa: SIM115
    run(session, 40)
    for log in logs:
        print("mine", file=log, flush=True)


def profile_at_exit():
    atexit.register(lambda: print(json.dumps({"late": runs_in(session.end_profiling())})))
    run(session := load("late", options(enable_profiling=True)), 3)


def killed():
    run(killed := load("killed"), 2)  # noqa: F841
    run(slow := load("slow"))
    hook._LONGEST_PROFILE_NS = 0
    run(slow, 3)
    os.kill(os.getpid(), signal.SIGKILL)


def heap_growth():
    """With `_SWEEP_EVERY_NS` shortened, since the real time would be minutes."""

    class Heap(ctypes.Structure):
        _fields_ = [(f"field{number}", ctypes.c_size_t) for number in range(10)]

    def in_use():
        heap = libc.mallinfo2()
        return heap.field4 + heap.field7

    libc = ctypes.CDLL(None)
    libc.mallinfo2.restype = Heap
    session, feed = load("endless", options(threads=2), "deep"), {"x": X["x"][:32]}
    hook._SWEEP_EVERY_NS = 50_000_000
    sizes = []
    for _ in range(2):
        for _ in range(90):
            session.run(None, feed)
        sizes.append(in_use())
    return sizes[1] - sizes[0]


if hook := sys.modules.get("_pyagent_inject.ort.sessions"):
    hook._LONGEST_PROFILE_NS = 60_000_000_000  # so that a stall of this machine cannot end a profile

if __name__ == "__main__":
    cases = [globals()[name] for name in sys.argv[1:]] or ORDINARY
    print(json.dumps({case.__name__: case() for case in cases}))
