"""Builds small LiteRT models with the package's own schema, since its converter would need TensorFlow."""

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

SIDE = 48


class Graph:
    """A chain of operators on one picture. Each is named by its output."""

    def __init__(self, model, channels=8):
        self._model, self._channels = model, channels
        self.subgraph = schema.SubGraphT()
        self.subgraph.tensors, self.subgraph.operators = [], []
        self.last = self._picture("input")
        self.subgraph.inputs = [self.last]
        model.subgraphs.append(self.subgraph)

    def _picture(self, name):
        index = self._tensor(name, [1, SIDE, SIDE, self._channels])
        self.subgraph.tensors[index].shapeSignature = [-1, SIDE, SIDE, self._channels]
        return index

    def _tensor(self, name, shape, values=None):
        tensor = schema.TensorT()
        tensor.name, tensor.shape, tensor.type = name, shape, schema.TensorType.FLOAT32
        if values is not None:
            tensor.buffer = len(self._model.buffers)
            self._model.buffers.append(buffer := schema.BufferT())
            buffer.data = np.frombuffer(values.astype(np.float32).tobytes(), np.uint8)
        self.subgraph.tensors.append(tensor)
        return len(self.subgraph.tensors) - 1

    def add(self, kind, name, more_inputs=(), options=None):
        code, operator = schema.OperatorCodeT(), schema.OperatorT()
        code.builtinCode = getattr(schema.BuiltinOperator, kind)
        code.deprecatedBuiltinCode = min(code.builtinCode, 127)
        operator.opcodeIndex, operator.inputs = len(self._model.operatorCodes), [self.last, *more_inputs]
        if options:
            operator.builtinOptionsType = getattr(schema.BuiltinOptions, type(options).__name__[:-1])
            operator.builtinOptions = options
        self._model.operatorCodes.append(code)
        self.subgraph.operators.append(operator)
        self.last = self._picture(name)
        operator.outputs = self.subgraph.outputs = [self.last]
        return self

    def convolve(self, name, size, channels):
        shape, options = [channels, size, size, self._channels], schema.Conv2DOptionsT()
        options.strideH = options.strideW = 1
        weights = self._tensor(f"{name}/weights", shape, np.random.default_rng(0).normal(0, 0.05, shape))
        self._channels = channels
        return self.add(
            "CONV_2D", name, [weights, self._tensor(f"{name}/bias", [channels], np.ones(channels))], options
        )

    def normalize(self, name):
        """XNNPACK does not have this one."""
        options = schema.LocalResponseNormalizationOptionsT()
        options.radius, options.bias, options.alpha, options.beta = 2, 1, 1, 0.5
        return self.add("LOCAL_RESPONSE_NORMALIZATION", name, options=options)


def built(**signatures):
    """The bytes of a model. Each argument makes the subgraph of a signature."""
    model = schema.ModelT()
    model.version, model.buffers = 3, [schema.BufferT()]
    model.subgraphs, model.operatorCodes, model.signatureDefs = [], [], []
    for index, (key, make) in enumerate(signatures.items()):
        make(graph := Graph(model))
        signature, ends = schema.SignatureDefT(), [schema.TensorMapT(), schema.TensorMapT()]
        for end, name, tensor in zip(ends, "xy", (0, graph.last), strict=True):
            end.name, end.tensorIndex = name, tensor
        signature.signatureKey, signature.subgraphIndex = key, index
        signature.inputs, signature.outputs = ends[:1], ends[1:]
        model.signatureDefs.append(signature)
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output())


def mixed(graph):
    """By its multiplications, `large` is 36 times `small`."""
    graph.convolve("small", 3, 32).add("RELU", "folded").convolve("large", 9, 32).normalize("norm")
    graph.convolve("last", 1, 8).add("LOGISTIC", "gate")


def for_the_delegate(graph):
    graph.add("NEG", "taken 1").add("NEG", "taken 2").normalize("left").convolve("also left", 3, 8)
