#!/usr/bin/python3
"""A small convolutional network of MNIST's shape on PyArmNN, with profiling switched on.

    mnist MODE COUNT    runs COUNT inferences on CpuRef (0) or CpuAcc (1)

Its weights are made up: it is here to be timed, not to read digits.
"""

import logging
import os
import sys
import tempfile
import time

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
logging.getLogger("pyarmnn").setLevel(logging.ERROR)  # it warns of each model format that it was built without
try:
    import flatbuffers
    import numpy as np
    import pyarmnn as ann
except ModuleNotFoundError:
    sys.exit("mnist: this needs `apt install python3-pyarmnn python3-flatbuffers`")

# From TensorFlow Lite's schema: each operator's code, and the code of its options.
CONVOLVE, POOL, CONNECT, SOFTMAX = (3, 1), (17, 5), (9, 8), (25, 9)


class Chain:
    """Writes a .tflite model, since PyArmNN can only load networks. Tables list their fields in the schema's order."""

    def __init__(self, shape):
        self.builder = flatbuffers.Builder(0)
        self.chance = np.random.default_rng(0)
        self.buffers, self.tensors, self.codes, self.operators = [self.table()], [], [], []
        self.shape, self.last = shape, self.tensor("input", shape)

    def convolve(self, name, channels):
        weights = self.weights(name, (channels, 5, 5, self.shape[3]))
        self.append(name, CONVOLVE, [None, ("Int32", 1), ("Int32", 1)], (*self.shape[:3], channels), weights)

    def pool(self, name):
        _, height, width, channels = self.shape
        self.append(name, POOL, [None, *[("Int32", 2)] * 4], (1, height // 2, width // 2, channels))

    def classify(self, classes):
        self.append("fc", CONNECT, [], (1, classes), self.weights("fc", (classes, np.prod(self.shape))))
        self.append("output", SOFTMAX, [("Float32", 1)], (1, classes))

    def finish(self):
        graph = self.table(self.list(self.tensors), self.array([0]), self.array([self.last]), self.list(self.operators))
        model = self.table(("Uint32", 3), self.list(self.codes), self.list([graph]), None, self.list(self.buffers))
        self.builder.Finish(model, b"TFL3")
        return self.builder.Output()

    def append(self, name, kind, options, shape, *weights):
        (code, options_code), output = kind, self.tensor(name, shape)
        links = self.array([self.last, *weights]), self.array([output])
        self.operators.append(
            self.table(("Uint32", len(self.codes)), *links, ("Uint8", options_code), self.table(*options))
        )
        self.codes.append(self.table(("Int8", code), None, None, ("Int32", code)))
        self.shape, self.last = shape, output

    def weights(self, name, shape):
        values = self.chance.normal(0, 0.1, shape).astype("<f4")
        self.buffers.append(self.table(self.builder.CreateByteVector(values.tobytes())))
        return self.tensor(f"{name}_weights", shape, len(self.buffers) - 1)

    def tensor(self, name, shape, buffer=0):
        self.tensors.append(self.table(self.array(shape), None, ("Uint32", buffer), self.builder.CreateString(name)))
        return len(self.tensors) - 1

    def table(self, *fields):
        """A field is None for its default, a type and a number, or what another method returned."""
        self.builder.StartObject(len(fields))
        for slot, field in enumerate(fields):
            if field is not None:
                kind, value = field if isinstance(field, tuple) else ("UOffsetTRelative", field)
                getattr(self.builder, f"Prepend{kind}Slot")(slot, value, 0)
        return self.builder.EndObject()

    def array(self, numbers):
        return self.builder.CreateNumpyVector(np.array(numbers, "<i4"))

    def list(self, tables):
        self.builder.StartVector(4, len(tables), 4)
        for table in reversed(tables):
            self.builder.PrependUOffsetTRelative(table)
        return self.builder.EndVector()


def make_network(parser):
    chain = Chain((1, 28, 28, 1))
    chain.convolve("conv1", 8)
    chain.pool("pool1")
    chain.convolve("conv2", 16)
    chain.pool("pool2")
    chain.classify(10)
    with tempfile.NamedTemporaryFile(suffix=".tflite") as file:
        file.write(chain.finish())
        file.flush()
        return parser.CreateNetworkFromBinaryFile(file.name)


def main(mode="", count="", *rest):
    if mode not in ("0", "1") or not count.isdecimal() or int(count) < 1 or rest:
        print("usage: mnist MODE COUNT    (MODE 0: CpuRef, 1: CpuAcc)", file=sys.stderr)
        sys.exit(2)

    options = ann.CreationOptions()
    options.m_ProfilingOptions.m_EnableProfiling = True  # with no agent, this makes the next call wait 3 s
    options.m_ProfilingOptions.m_TimelineEnabled = True
    runtime = ann.IRuntime(options)
    available = {str(backend) for backend in runtime.GetDeviceSpec().GetSupportedBackends()}
    backend = "CpuAcc" if mode == "1" else "CpuRef"
    if backend == "CpuAcc" and backend not in available:
        print(
            "mnist: running on CpuRef; on arm64, `apt install libarmnn-cpuacc-backend22` adds CpuAcc", file=sys.stderr
        )
        backend = "CpuRef"
    if backend not in available:
        sys.exit("mnist: this needs `apt install libarmnn-cpuref-backend22`")

    parser = ann.ITfLiteParser()
    network = make_network(parser)
    optimised, _ = ann.Optimize(network, [ann.BackendId(backend)], runtime.GetDeviceSpec(), ann.OptimizerOptions())
    network_id, _ = runtime.LoadNetwork(optimised)
    image = np.full(28 * 28, 0.5, np.float32)
    inputs = ann.make_input_tensors([parser.GetNetworkInputBindingInfo(0, "input")], [image])
    outputs = ann.make_output_tensors([parser.GetNetworkOutputBindingInfo(0, "output")])

    began = time.perf_counter()
    for _ in range(int(count)):
        runtime.EnqueueWorkload(network_id, inputs, outputs)
    print(f"{count} inferences on {backend}, {(time.perf_counter() - began) / int(count) * 1000:.3f} ms each")


if __name__ == "__main__":
    main(*sys.argv[1:])
