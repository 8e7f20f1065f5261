"""Encoding tensors, and deciding whether each one's data goes inline or into the data file."""

from __future__ import annotations

from collections.abc import Collection, Hashable

from onnx import SparseTensorProto, TensorProto

from graphopt.io import wire
from graphopt.io.tensors import (
    RAW_DATA,
    FileTensor,
    MissingTensor,
    PackedTensor,
    SparseTensor,
    is_external,
)
from graphopt.io.wire import Payload, Pieces
from graphopt.ir import DType, Model, ProtoTensor, Tensor

SMALL_BYTES = 1024  # onnx's own threshold for external data.
_INTEGER_LIST_BYTES = 65536
_PAGE = 4096
_WINDOWS_PAGE = 65536  # What a mapping's offset must be a multiple of there.
_DATA_FIELDS = frozenset(
    {"raw_data", "float_data", "double_data", "int32_data", "int64_data", "uint64_data"}
)


class Placement:
    """`external` asks for all large tensors outside, or none; None leaves each where it was.

    `habit` says whether new large tensors go outside in that case. Whatever is asked for,
    the tensors in `inline` stay inside, and so do those that could be sizes, axes or scales.
    """

    def __init__(
        self,
        external: bool | None,
        location: str = "",
        *,
        habit: bool = False,
        inline: Collection[Tensor] = (),
    ) -> None:
        self.inline = inline
        self.external = external
        self.location = location
        self.habit = habit
        self.data: Pieces = []  # The content of the data file.
        self.size = 0
        self._offsets: dict[Hashable, int] = {}

    def is_verbatim(self, tensor: Tensor) -> bool:
        """Whether the tensor's proto can be written just as it is."""
        if type(tensor) is not ProtoTensor:
            return False
        if tensor.size * tensor.dtype.bits < 8 * SMALL_BYTES:
            return True
        return not self.external and not tensor.proto.HasField("raw_data")

    def tensor(self, tensor: Tensor, name: str | None = None, *, movable: bool = True) -> Pieces:
        """A `TensorProto`. Without a name it keeps the one it had."""
        proto = tensor.proto
        if proto is not None and (self.is_verbatim(tensor) or isinstance(tensor, MissingTensor)):
            if name is not None and name != proto.name:
                proto = wire.without(proto, ["name"])
                proto.name = name
            return [proto.SerializeToString()]
        outside = self._goes_outside(tensor, movable)
        if proto is None:
            shell = TensorProto(dims=tensor.shape, data_type=tensor.dtype)
        else:
            inline = proto.HasField("raw_data") and not outside and not is_external(tensor)
            shell = wire.without(proto, ["raw_data"] if inline else _DATA_FIELDS)
        if name is not None and name != shell.name:
            shell.name = name
        if is_external(tensor):
            shell.ClearField("external_data")
            shell.data_location = TensorProto.DEFAULT
        if tensor.dtype is DType.STRING:
            items = tensor.numpy().flat
            shell.string_data[:] = [s if isinstance(s, bytes) else s.encode() for s in items]
        elif outside:
            self._refer(shell, tensor)
        elif isinstance(tensor, FileTensor | PackedTensor) or tensor.nbytes >= SMALL_BYTES:
            data = tensor.encoded if isinstance(tensor, PackedTensor) else tensor
            field = data.region.field if isinstance(data, FileTensor) else RAW_DATA
            return wire.assemble(shell, {field: [wire.header(field, data.nbytes), Payload(data)]})
        else:
            shell.raw_data = b"".join(tensor.chunks())
        return [shell.SerializeToString()]

    def sparse(self, tensor: SparseTensor, name: str | None = None) -> Pieces:
        """A `SparseTensorProto`. onnx doesn't load their external data, so they don't move out."""
        values, indices = (
            SparseTensorProto.VALUES_FIELD_NUMBER,
            SparseTensorProto.INDICES_FIELD_NUMBER,
        )
        parts = {values: wire.nested(values, [self.tensor(tensor.values, name, movable=False)])}
        if tensor.source.HasField("indices"):
            parts[indices] = wire.nested(indices, [self.tensor(tensor.indices, movable=False)])
        return wire.assemble(wire.without(tensor.source, ["values", "indices"]), parts)

    def _goes_outside(self, tensor: Tensor, movable: bool) -> bool:
        if self.external is False or not tensor.size or tensor.dtype is DType.STRING:
            return False
        if _may_decide_shapes(tensor) or tensor in self.inline:
            return False
        if is_external(tensor):
            return True
        wanted = self.external or (self.habit and tensor.proto is None)
        return wanted and movable and tensor.nbytes >= SMALL_BYTES

    def _refer(self, shell: TensorProto, tensor: Tensor) -> None:
        # Tensors that shared their bytes go on sharing them.
        key = tensor.region if isinstance(tensor, FileTensor) else tensor
        size = tensor.nbytes
        if key not in self._offsets:
            padding = -self.size % (_WINDOWS_PAGE if size >= 1 << 20 else _PAGE)
            self._offsets[key] = self.size + padding
            self.data += (bytes(padding), Payload(tensor))
            self.size += padding + size
        shell.ClearField("external_data")
        shell.data_location = TensorProto.EXTERNAL
        shell.external_data.add(key="location", value=self.location)
        shell.external_data.add(key="offset", value=str(self._offsets[key]))
        shell.external_data.add(key="length", value=str(size))


def split_sizes(model: Model) -> set[Tensor]:
    """The one kind of constant that shape inference reads and that can have any length."""
    found = set()
    for graph in (model.graph, *(function.body for function in model.functions)):
        for node in graph.walk():
            if node.key in ("Split", "SplitToSequence") and (sizes := node.optional(1)):
                given = sizes.producer.attributes.values() if sizes.producer else ()
                found |= {t for t in (sizes.initializer, *given) if isinstance(t, Tensor)}
    return found


def _may_decide_shapes(tensor: Tensor) -> bool:
    """Shape inference in onnx and ONNX Runtime fails on external data that it has to read."""
    integers = tensor.dtype in (DType.INT32, DType.INT64)
    limit = _INTEGER_LIST_BYTES if integers else SMALL_BYTES
    return len(tensor.shape) <= 1 and tensor.nbytes < limit
