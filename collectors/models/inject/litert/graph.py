"""The nodes of a LiteRT interpreter, read through the C interface that it gives to delegates (its c/common.h).

Python's interface has only the first subgraph, and tells neither which nodes a delegate took nor which delegate it was.
"""

from __future__ import annotations

import _thread
import ctypes
from ctypes import CFUNCTYPE, POINTER, byref, c_bool, c_char_p, c_int, c_int64, c_size_t, c_void_p
from typing import Any, NamedTuple

# By their codes, as in LiteRT's schema.fbs.
_BUILTINS = """
ADD AVERAGE_POOL_2D CONCATENATION CONV_2D DEPTHWISE_CONV_2D DEPTH_TO_SPACE DEQUANTIZE EMBEDDING_LOOKUP FLOOR
FULLY_CONNECTED HASHTABLE_LOOKUP L2_NORMALIZATION L2_POOL_2D LOCAL_RESPONSE_NORMALIZATION LOGISTIC LSH_PROJECTION LSTM
MAX_POOL_2D MUL RELU RELU_N1_TO_1 RELU6 RESHAPE RESIZE_BILINEAR RNN SOFTMAX SPACE_TO_DEPTH SVDF TANH CONCAT_EMBEDDINGS
SKIP_GRAM CALL CUSTOM EMBEDDING_LOOKUP_SPARSE PAD UNIDIRECTIONAL_SEQUENCE_RNN GATHER BATCH_TO_SPACE_ND SPACE_TO_BATCH_ND
TRANSPOSE MEAN SUB DIV SQUEEZE UNIDIRECTIONAL_SEQUENCE_LSTM STRIDED_SLICE BIDIRECTIONAL_SEQUENCE_RNN EXP TOPK_V2 SPLIT
LOG_SOFTMAX DELEGATE BIDIRECTIONAL_SEQUENCE_LSTM CAST PRELU MAXIMUM ARG_MAX MINIMUM LESS NEG PADV2 GREATER GREATER_EQUAL
LESS_EQUAL SELECT SLICE SIN TRANSPOSE_CONV SPARSE_TO_DENSE TILE EXPAND_DIMS EQUAL NOT_EQUAL LOG SUM SQRT RSQRT SHAPE POW
ARG_MIN FAKE_QUANT REDUCE_PROD REDUCE_MAX PACK LOGICAL_OR ONE_HOT LOGICAL_AND LOGICAL_NOT UNPACK REDUCE_MIN FLOOR_DIV
REDUCE_ANY SQUARE ZEROS_LIKE FILL FLOOR_MOD RANGE RESIZE_NEAREST_NEIGHBOR LEAKY_RELU SQUARED_DIFFERENCE MIRROR_PAD ABS
SPLIT_V UNIQUE CEIL REVERSE_V2 ADD_N GATHER_ND COS WHERE RANK ELU REVERSE_SEQUENCE MATRIX_DIAG QUANTIZE MATRIX_SET_DIAG
ROUND HARD_SWISH IF WHILE NON_MAX_SUPPRESSION_V4 NON_MAX_SUPPRESSION_V5 SCATTER_ND SELECT_V2 DENSIFY SEGMENT_SUM
BATCH_MATMUL PLACEHOLDER_FOR_GREATER_OP_CODES CUMSUM CALL_ONCE BROADCAST_TO RFFT2D CONV_3D IMAG REAL COMPLEX_ABS
HASHTABLE HASHTABLE_FIND HASHTABLE_IMPORT HASHTABLE_SIZE REDUCE_ALL CONV_3D_TRANSPOSE VAR_HANDLE READ_VARIABLE
ASSIGN_VARIABLE BROADCAST_ARGS RANDOM_STANDARD_NORMAL BUCKETIZE RANDOM_UNIFORM MULTINOMIAL GELU DYNAMIC_UPDATE_SLICE
RELU_0_TO_1 UNSORTED_SEGMENT_PROD UNSORTED_SEGMENT_MAX UNSORTED_SEGMENT_SUM ATAN2 UNSORTED_SEGMENT_MIN SIGN BITCAST
BITWISE_XOR RIGHT_SHIFT STABLEHLO_LOGISTIC STABLEHLO_ADD STABLEHLO_DIVIDE STABLEHLO_MULTIPLY STABLEHLO_MAXIMUM
STABLEHLO_RESHAPE STABLEHLO_CLAMP STABLEHLO_CONCATENATE STABLEHLO_BROADCAST_IN_DIM STABLEHLO_CONVOLUTION STABLEHLO_SLICE
STABLEHLO_CUSTOM_CALL STABLEHLO_REDUCE STABLEHLO_ABS STABLEHLO_AND STABLEHLO_COSINE STABLEHLO_EXPONENTIAL
STABLEHLO_FLOOR STABLEHLO_LOG STABLEHLO_MINIMUM STABLEHLO_NEGATE STABLEHLO_OR STABLEHLO_POWER STABLEHLO_REMAINDER
STABLEHLO_RSQRT STABLEHLO_SELECT STABLEHLO_SUBTRACT STABLEHLO_TANH STABLEHLO_SCATTER STABLEHLO_COMPARE STABLEHLO_CONVERT
STABLEHLO_DYNAMIC_SLICE STABLEHLO_DYNAMIC_UPDATE_SLICE STABLEHLO_PAD STABLEHLO_IOTA STABLEHLO_DOT_GENERAL
STABLEHLO_REDUCE_WINDOW STABLEHLO_SORT STABLEHLO_WHILE STABLEHLO_GATHER STABLEHLO_TRANSPOSE DILATE
STABLEHLO_RNG_BIT_GENERATOR REDUCE_WINDOW STABLEHLO_COMPOSITE STABLEHLO_SHIFT_LEFT STABLEHLO_CBRT STABLEHLO_CASE
""".split()  # noqa: SIM905
_ALLOWS_DYNAMIC_TENSORS = 1  # a delegate without this flag would freeze the graph
_USUAL_NAMES = {"TfLiteXNNPackDelegate": "XNNPACK"}


class _Node(ctypes.Structure):
    _fields_ = (
        *((name, POINTER(c_int)) for name in ("inputs", "outputs", "intermediates", "temporaries")),
        ("user_data", c_void_p),
        ("builtin_data", c_void_p),
        ("custom_initial_data", c_void_p),
        ("custom_initial_data_size", c_int),
        ("delegate", c_void_p),
    )


class _Registration(ctypes.Structure):
    _fields_ = (("functions", c_void_p * 5), ("builtin_code", c_int), ("custom_name", c_char_p))


class _DelegateParams(ctypes.Structure):
    _fields_ = (("delegate", c_void_p), ("nodes_to_replace", POINTER(c_int)))


class _Context(ctypes.Structure):
    _fields_ = (
        ("tensors_size", c_size_t),
        ("get_execution_plan", c_void_p),
        ("tensors", c_void_p),
        ("impl", c_void_p),
        ("kernel_functions", c_void_p * 3),
        ("get_node_and_registration", c_void_p),
        ("replace_node_subsets", c_void_p),
        ("recommended_num_threads", c_int),
        ("external_context_functions", c_void_p * 2),
        ("allow_fp32_relax_to_fp16", c_bool),
        ("profiler", c_void_p),
    )


_Prepare = CFUNCTYPE(c_int, c_void_p, c_void_p)
# These two keep the GIL, since they return at once.
_GetPlan = ctypes.PYFUNCTYPE(c_int, c_void_p, c_void_p)
_GetNode = ctypes.PYFUNCTYPE(c_int, c_void_p, c_int, c_void_p, c_void_p)


class _Delegate(ctypes.Structure):
    _fields_ = (
        ("data", c_void_p),
        ("prepare", _Prepare),
        ("buffer_functions", c_void_p * 3),
        ("flags", c_int64),
        ("later_fields", c_void_p * 16),
    )


class Operator(NamedTuple):
    node: int
    type: str
    inputs: tuple[int, ...]  # tensors
    outputs: tuple[int, ...]


class Step(NamedTuple):
    """What the interpreter runs in one go: one of its own kernels, or all that a delegate took in one place."""

    node: int
    delegate: str  # empty for its own kernel
    operators: tuple[Operator, ...]


class Subgraph:
    """It may be used only while its interpreter lives."""

    def __init__(self, address: int, like: Subgraph | None = None) -> None:
        """A context has the functions that read it only while a delegate is prepared. Later, `like` lends them."""
        self._address = address
        self.context = _Context.from_address(address)
        self._get_plan: Any = like._get_plan if like else _GetPlan(self.context.get_execution_plan)
        self._get_node: Any = like._get_node if like else _GetNode(self.context.get_node_and_registration)

    def plan(self) -> tuple[int, ...]:
        """The nodes that run, in their order."""
        if self._get_plan(self._address, byref(nodes := POINTER(c_int)())):
            raise RuntimeError("the interpreter has no plan")
        return _integers(nodes)

    def steps(self) -> tuple[Step, ...]:
        return tuple(map(self._step, self.plan()))

    def _step(self, index: int) -> Step:
        node, registration = self._node(index)
        if not node.delegate:
            return Step(index, "", (self._operator(index),))
        taken = _integers(_DelegateParams.from_address(node.builtin_data).nodes_to_replace)
        name = _custom_name(registration) or "delegate"
        return Step(index, _USUAL_NAMES.get(name, name), tuple(map(self._operator, taken)))

    def _operator(self, index: int) -> Operator:
        node, registration = self._node(index)
        code = registration.builtin_code
        name = _BUILTINS[code] if 0 <= code < len(_BUILTINS) else f"BUILTIN_{code}"
        if name == "CUSTOM":
            name = _custom_name(registration) or name
        return Operator(index, name, _integers(node.inputs), _integers(node.outputs))

    def _node(self, index: int) -> tuple[_Node, _Registration]:
        node, registration = POINTER(_Node)(), POINTER(_Registration)()
        if self._get_node(self._address, index, byref(node), byref(registration)):
            raise RuntimeError(f"the interpreter has no node {index}")
        return node.contents, registration.contents


def _integers(array: Any) -> tuple[int, ...]:
    """Of a TfLiteIntArray, whose first word is its length."""
    return tuple(array[1 : 1 + array[0]]) if array else ()


def _custom_name(registration: _Registration) -> str:
    return str((registration.custom_name or b"").decode("utf-8", "replace"))


_found: dict[int, list[Subgraph]] = {}  # by the thread that is in `subgraphs_of`


def _prepare(context: int, delegate: int) -> int:
    # An interpreter prepares its delegates again after a resize, and then nobody is asking.
    if (found := _found.get(_thread.get_ident())) is not None:
        found.append(Subgraph(context))
    return 0


_observer = _Delegate(prepare=_Prepare(_prepare), flags=_ALLOWS_DYNAMIC_TENSORS)
ctypes.pythonapi.Py_IncRef(ctypes.py_object(_observer))  # interpreters point at it, even while Python shuts down


def subgraphs_of(wrapper: Any) -> list[Subgraph]:
    """Gives a new interpreter a delegate that takes no node. It has to come before any that freezes the graph."""
    found = _found[_thread.get_ident()] = []
    try:
        wrapper.ModifyGraphWithDelegate(ctypes.addressof(_observer))
    finally:
        del _found[_thread.get_ident()]
    return found
