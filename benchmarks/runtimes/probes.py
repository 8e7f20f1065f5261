"""A probe is one node with its operands. It can be built for any opset and element type."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

from graphopt.analyses.queries import input_positions
from graphopt.ir import DType
from graphopt.ops.core.signatures import find_schema


class Data(NamedTuple):
    """Random elements of the type that is being tried."""

    shape: tuple[int, ...]
    constant: bool = False
    low: float = -3.0
    high: float = 3.0


class Fed(NamedTuple):
    """These very elements, as a model input."""

    elements: Any


class Same(NamedTuple):
    """These very elements, as a constant of the type that is being tried."""

    elements: Any


def x(*shape: int, low: float = -3.0, high: float = 3.0) -> Data:
    return Data(shape, False, low, high)


def w(*shape: int, low: float = -3.0, high: float = 3.0) -> Data:
    return Data(shape, True, low, high)


class Trial(NamedTuple):
    model: onnx.ModelProto
    feed: dict[str, Any]
    expected: Sequence[Any] | None = None

    @property
    def outputs(self) -> list[str]:
        return [value.name for value in self.model.graph.output]


class Probe(NamedTuple):
    """An operand is `Data`, `Fed`, `Same`, None, or else the elements of a constant.

    A setting becomes an attribute or an input, whichever the opset has.
    """

    op_type: str
    operands: tuple[Any, ...] = ()
    settings: Mapping[str, Any] = MappingProxyType({})
    outputs: int = 1
    dtype: DType | None = None  # Where only one element type makes sense.
    dynamic: bool = False  # Whether the inputs' batch, length, height and width are left open.
    captured: Data | None = None  # The tensor "v0", for its subgraphs to read.
    producer: str = ""  # OpenCV reads some operators by who wrote the file.
    then: str = ""  # Reads a result that is known without running, with an input before it.

    def but(self, *operands: Any, **settings: Any) -> Probe:
        """The same with other operands, or with further settings or fields."""
        fields = {name: settings.pop(name) for name in self._fields if name in settings}
        merged = {**self.settings, **settings}
        return self._replace(operands=operands or self.operands, settings=merged, **fields)

    def trial(self, opset: int, dtype: DType) -> Trial | None:
        """None where the specification doesn't allow it."""
        graph = _Graph(self.dtype or dtype)
        graph.operand(self.captured)
        operands = list(self.operands)
        attributes: dict[str, Any] = {}
        for name, setting in self.settings.items():
            if setting is None:
                continue
            if (index := input_positions(self.op_type, opset).get(name)) is not None:
                operands += [None] * (index + 1 - len(operands))
                operands[index] = setting
            elif isinstance(setting, Fed):
                return None
            elif name != "roi":  # It says nothing, but opset 11 demands it.
                attributes[name] = float(setting[0]) if isinstance(setting, Same) else setting
        if self.op_type == "ConstantOfShape":
            attributes["value"] = numpy_helper.from_array(_as_type(np.ones(1), graph.dtype))
        if self.op_type == "Split" and opset >= 18 and len(operands) < 2:
            attributes["num_outputs"] = self.outputs
        inputs = [graph.operand(operand) for operand in operands]
        outputs = [f"r{index}" for index in range(self.outputs)]
        graph.nodes.append(helper.make_node(self.op_type, inputs, outputs, "probe", **attributes))
        if self.then:
            same = self.op_type != "Cast"
            other = (
                inputs[0]
                if self.op_type == "Shape"
                else graph.operand(x(2, 3) if same else Fed(np.ones((2, 3))))
            )
            graph.nodes.append(helper.make_node(self.then, [other, "r0"], ["read"]))
            outputs = ["read"]
        return graph.trial(outputs, opset, self) if find_schema(self.op_type, opset) else None


class Snippet(NamedTuple):
    """A probe of several nodes, in ONNX text. Inputs and outputs are float32."""

    text: str
    dtype: DType | None = None
    feeds_defaults: bool = False

    def trial(self, opset: int, dtype: DType) -> Trial | None:
        model = _model(onnx.parser.parse_graph(f"probe {self.text}"), opset)
        try:
            onnx.checker.check_model(model, full_check=True)
        except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError):
            return None
        random = np.random.default_rng(0)
        left = () if self.feeds_defaults else [tensor.name for tensor in model.graph.initializer]
        fed = [value for value in model.graph.input if value.name not in left]
        shapes = {value.name: value.type.tensor_type.shape.dim for value in fed}
        feed = {n: random.uniform(-3, 3, [d.dim_value for d in dims]) for n, dims in shapes.items()}
        return Trial(model, {name: np.array(array, np.float32) for name, array in feed.items()})


def _model(graph: onnx.GraphProto, opset: int) -> onnx.ModelProto:
    imports = [helper.make_opsetid("", opset)]
    ir_version = max(4, helper.find_min_ir_version_for(imports))
    return helper.make_model(graph, opset_imports=imports, ir_version=ir_version)


class _Graph:
    """Takes and gives float32, so that any runtime can be fed and read whatever lies between."""

    def __init__(self, dtype: DType) -> None:
        self.dtype = dtype
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []
        self.feed: dict[str, Any] = {}
        self.random = np.random.default_rng(0)

    def operand(self, operand: Any) -> str:
        if operand is None:
            return ""
        name = f"v{len(self.feed) + len(self.constants)}"
        if isinstance(operand, Data):
            array, is_constant = _as_type(self._elements(operand), self.dtype), operand.constant
        elif isinstance(operand, Same):
            array, is_constant = _as_type(np.asarray(operand.elements), self.dtype), True
        else:
            is_constant = not isinstance(operand, Fed)
            array = np.asarray(operand if is_constant else operand.elements)
            array = array.astype(np.float32) if array.dtype == np.float64 else array
        if is_constant:
            self.constants.append(numpy_helper.from_array(array, name))
            return name
        self.feed[name] = array.astype(np.float32)
        if array.dtype == np.float32:
            return name
        self.nodes.append(helper.make_node("Cast", [name], [f"{name}_"], to=int(DType.of(array))))
        return f"{name}_"

    def _elements(self, data: Data) -> Any:
        if self.dtype in (DType.FLOAT, DType.DOUBLE, DType.FLOAT16, DType.BFLOAT16):
            return self.random.uniform(data.low, data.high, data.shape)
        if self.dtype is DType.BOOL:
            return self.random.integers(0, 2, data.shape)
        # The first operand is the larger, so that no unsigned difference wraps around.
        return self.random.integers(*((1, 4) if self.feed else (3, 8)), data.shape)

    def trial(self, outputs: list[str], opset: int, probe: Probe) -> Trial | None:
        shapes = {n: _opened(a.shape) if probe.dynamic else a.shape for n, a in self.feed.items()}
        inputs = [helper.make_tensor_value_info(name, 1, shape) for name, shape in shapes.items()]
        graph = helper.make_graph(self.nodes, "probe", inputs, [], self.constants)
        model = _model(graph, opset)
        model.producer_name = probe.producer
        try:
            onnx.checker.check_model(model)
            typed = onnx.shape_inference.infer_shapes(model, True, strict_mode=True, data_prop=True)
        except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError):
            return None
        types = {value.name: value.type for value in typed.graph.value_info}
        for name in outputs:
            result = helper.make_value_info(name, types.get(name, onnx.TypeProto()))
            if result.type.tensor_type.elem_type not in (0, 1):
                result.name = f"{name}_"
                model.graph.node.append(helper.make_node("Cast", [name], [result.name], to=1))
            result.type.tensor_type.elem_type = 1
            if probe.then and not result.type.tensor_type.HasField("shape"):  # OpenCV needs one.
                (array,) = ReferenceEvaluator(model).run([name], self.feed)
                result = helper.make_tensor_value_info(result.name, 1, [None] * np.ndim(array))
            model.graph.output.append(result)
        return Trial(model, self.feed)


def _opened(shape: tuple[int, ...]) -> list[int | str]:
    """The channels, the features and the axes of size 1 stay fixed."""
    fixed = 1 if len(shape) > 3 else len(shape) - 1
    return [n if axis == fixed or n == 1 else f"size_{n}" for axis, n in enumerate(shape)]


def _as_type(array: Any, dtype: DType) -> Any:
    array = np.asarray(array)
    return array.astype(str).astype(object) if dtype is DType.STRING else array.astype(dtype.numpy)
