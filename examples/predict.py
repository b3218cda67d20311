"""Classifies images with ONNX Runtime. It knows nothing of pyagent, and needs `pip install onnx onnxruntime`.

pyagent -o x.apc --models --app python examples/predict.py [RUNS] [MODEL.onnx]

Without a model it builds a small convolutional one, whose weights are random.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import onnxruntime


def build_model(path):
    """Four stages in the manner of MobileNet: each filters every channel alone, and then mixes the channels."""
    import onnx
    from onnx import TensorProto, helper, numpy_helper

    nodes, weights, random = [], [], np.random.default_rng(0)

    def add(operator, name, *shapes, **attributes):
        inputs = [nodes[-1].output[0] if nodes else "image"]
        for shape in shapes:
            inputs.append(f"{name}.{len(inputs)}")
            weights.append(numpy_helper.from_array(random.normal(0, 0.1, shape).astype(np.float32), inputs[-1]))
        nodes.append(helper.make_node(operator, inputs, [name], name, **attributes))

    add("Conv", "stem", (32, 3, 3, 3), strides=[2, 2], pads=[1] * 4)
    for stage, channels in enumerate((32, 64, 128, 256), 1):
        add("Conv", f"filter{stage}", (channels, 1, 3, 3), group=channels, pads=[1] * 4)
        add("Conv", f"mix{stage}", (2 * channels, channels, 1, 1))
        add("MaxPool", f"pool{stage}", kernel_shape=[2, 2], strides=[2, 2])
    add("GlobalAveragePool", "average")
    add("Flatten", "flatten")
    add("Gemm", "classify", (512, 1000))
    add("Softmax", "scores")
    image = helper.make_tensor_value_info("image", TensorProto.FLOAT, [1, 3, 224, 224])
    scores = helper.make_tensor_value_info("scores", TensorProto.FLOAT, [1, 1000])
    graph = helper.make_graph(nodes, "classifier", [image], [scores], weights)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=7), str(path))
    return str(path)


def main(runs="500", model=None):
    with tempfile.TemporaryDirectory() as folder:
        session = onnxruntime.InferenceSession(model or build_model(Path(folder, "classifier.onnx")))
    image = np.random.default_rng(1).random((1, 3, 224, 224), np.float32)
    for _ in range(int(runs)):
        scores = session.run(None, {session.get_inputs()[0].name: image})[0]
    print(f"{runs} images, and the last is of class {scores.argmax()}")


if __name__ == "__main__":
    main(*sys.argv[1:])
