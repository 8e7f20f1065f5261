"""What the user says about the replicas, and which variables those words name."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from fnmatch import fnmatchcase
from typing import NamedTuple, TypeVar

from graphopt.findings import UsageError
from graphopt.ir import ABSENT, Graph, Model, Value

T = TypeVar("T")


class ReplicaOptions(NamedTuple):
    """Names may be globs. `equal` and `differs` may also name input dims."""

    replicas: int | None = None
    equal: tuple[str, ...] = ()
    differs: tuple[str, ...] = ()
    expect_equal: tuple[str, ...] = ()
    state: tuple[tuple[str, str], ...] = ()  # Each output, with the input that it is fed back to.


class Declaration(NamedTuple):
    equal: bool
    exact: bool  # Named in full, and not by a glob.


class Declarations:
    """The options, with variables in place of names."""

    def __init__(
        self,
        options: ReplicaOptions,
        root: Graph,
        others: Iterable[Graph] = (),
        dims: Mapping[str, str] | None = None,
        *,
        edited: bool = False,
    ) -> None:
        """`dims` gives the symbol for each spelling of an input dim.

        With `edited`, passes have run since the names were checked, and some may be gone.
        """
        self.starts: dict[Value | str, Declaration] = {}  # A dim goes by its symbol's name.
        self.expected: dict[Value, str] = {}
        self.state: list[tuple[Value, Value]] = []
        self._edited = edited
        if options == ReplicaOptions(options.replicas):
            return
        variables = _by_name(root, others)
        dims = dims or {}
        # A glob that reached computed values would declare the very thing that is to be proved.
        sources = {name: [*filter(is_source, values)] for name, values in variables.items()}
        known = [*variables, *dims]
        for equal, patterns in ((True, options.equal), (False, options.differs)):
            for pattern in patterns:
                exact = pattern in variables or pattern in dims
                found: list[Value | str] = [*variables.get(pattern, ())]
                found += [dims[pattern]] if pattern in dims else ()
                found = found or [v for vs in _matching(pattern, sources) for v in vs]
                found = found or [*_matching(pattern, dims)]
                self._require(found, "variable or dim", pattern, known)
                for thing in found:
                    self._declare(thing, Declaration(equal, exact), pattern)
        for pattern in options.expect_equal:
            names = _names(pattern, variables)
            self._require(names, "variable", pattern, variables)
            self.expected |= {value: name for name in names for value in variables[name]}
        for output, input_ in options.state:
            self._pair(root, output, input_)

    def _require(self, found: object, kind: str, pattern: str, known: Iterable[str]) -> None:
        if not found and not self._edited:
            raise UsageError.unknown(kind, pattern, known)

    def _declare(self, thing: Value | str, new: Declaration, pattern: str) -> None:
        """A full name wins over a glob; of two globs, the one that claims less."""
        old = self.starts.get(thing)
        if old is not None and old.exact and new.exact and old.equal != new.equal:
            raise UsageError(f"'{pattern}' is given to both --equal and --differs")
        if old is None or new.exact or not old.exact:
            self.starts[thing] = new

    def _pair(self, root: Graph, output: str, input_: str) -> None:
        """One '*' on each side stands for the same text, as in present.*=past.*"""
        outputs = {port.name: value for port, value in zip(root.ports, root.outputs, strict=True)}
        inputs = {value.name: value for value in root.inputs}
        pairs = [(output, input_)]
        if output not in outputs and output.count("*") == input_.count("*") == 1:
            head, tail = output.split("*")
            names = (name for name in outputs if name.startswith(head) and name.endswith(tail))
            stems = (name.removeprefix(head).removesuffix(tail) for name in names)
            pairs = [(head + stem + tail, input_.replace("*", stem)) for stem in stems] or pairs
        for source, target in pairs:
            if source not in outputs:
                raise UsageError.unknown("output", source, outputs)
            if target not in inputs:
                raise UsageError.unknown("input", target, inputs)
            self.state.append((outputs[source], inputs[target]))


def is_source(value: Value) -> bool:
    """Whether the value exists before the model runs: a model input, or data in the file."""
    if value.producer is not None:
        return value.producer.key == "Constant"
    if value.graph.owner is not None and value.is_input:
        return False
    return value.is_input or value.initializer is not None


def _by_name(root: Graph, others: Iterable[Graph]) -> dict[str, list[Value]]:
    variables: dict[str, list[Value]] = {}
    for graph in (graph for top in (root, *others) for graph in top.graphs()):
        for value in graph.values():
            variables.setdefault(value.name, []).append(value)
    for port, value in zip(root.ports, root.outputs, strict=True):
        if value is not ABSENT:
            variables[port.name] = [value]
    variables.pop("", None)
    return variables


def _names(pattern: str, known: Mapping[str, object]) -> list[str]:
    return [pattern] if pattern in known else [n for n in known if fnmatchcase(n, pattern)]


def _matching(pattern: str, known: Mapping[str, T]) -> list[T]:
    return [known[name] for name in _names(pattern, known)]


def is_broadcast(model: Model, value: Value) -> bool:
    """Whether Graphcore's metadata says that all replicas get the same data for this input."""
    key = f"__replicated_stream_mode/{value.name}"
    return any((entry.key, entry.value) == (key, "0") for entry in model.source.metadata_props)
