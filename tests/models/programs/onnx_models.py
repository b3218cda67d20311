"""Writes small ONNX models into the present folder."""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

WIDTH = 256


def values(name, kind=TensorProto.FLOAT, shape=("rows", WIDTH)):
    return helper.make_tensor_value_info(name, kind, shape)


def save(name, nodes, **constants):
    weights = [numpy_helper.from_array(value, key) for key, value in constants.items()]
    graph = helper.make_graph(nodes, f"{name} graph", [values("x")], [values("y")], weights)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=7), f"{name}.onnx")


def chain(*names):
    return [
        helper.make_node("MatMul", ["x", "w"], ["a"], names[0]),
        helper.make_node("Erf", ["a"], ["b"], names[1]),
        helper.make_node("Softmax", ["b"], ["y"], names[2]),
    ]


weights = np.random.default_rng(1).normal(size=(WIDTH, WIDTH)).astype(np.float32)
save("dense", chain("multiply", "erf", "softmax"), w=weights)
save("names", chain('say "hi" \\ <b>', "two\nlines", "größe_kernel_time"), w=weights)
going = values("go", TensorProto.BOOL, ())
body = helper.make_graph(
    [helper.make_node("Neg", ["before"], ["after"], "inner")],
    "body",
    [values("step", TensorProto.INT64, ()), going, values("before")],
    [going, values("after")],
)
loop = helper.make_node("Loop", ["steps", "", "x"], ["y"], "outer", body=body)
save("loop", [loop], steps=np.array(5))
save("long-loop", [loop], steps=np.array(2001))
save("constant-loop", [helper.make_node("Constant", [], ["steps"], value=helper.make_tensor("", 7, (), [3])), loop])
rows = [helper.make_node("Shape", ["x"], ["shape"]), helper.make_node("Gather", ["shape", "first"], ["steps"])]
save("open-loop", [*rows, loop], first=np.array(0))
steps = ["x", *(f"h{number}" for number in range(49)), "y"]
save("deep", [helper.make_node("MatMul", [steps[at], "w"], [steps[at + 1]]) for at in range(50)], w=weights / 16)
