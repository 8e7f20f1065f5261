"""The facts of all variables, computed on demand and kept in step with edits.

A change puts the nodes that it touches on their graph's worklist. A query runs the waiting
nodes up to its own position, in order, and a node whose results changed queues its users. So
nothing recurses along edges, and recomputation stops at an unchanged result.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TypeAlias

from graphopt.findings import GraphoptError, InternalError
from graphopt.inference.control_flow import dispatch
from graphopt.inference.control_flow.subgraphs import Reach
from graphopt.inference.engine.empty_inputs import Ceilings, EmptyInputs
from graphopt.inference.symbols import Symbols
from graphopt.ir import (
    ABSENT,
    UNKNOWN_TYPE,
    DType,
    Graph,
    Listener,
    Model,
    Node,
    TensorType,
    Type,
    Value,
    Worklist,
    instantiate,
    tensors_in,
)
from graphopt.ops import (
    Cause,
    ContradictionError,
    Fact,
    Need,
    Site,
    infer_node,
    operator_of,
    protect_state,
)
from graphopt.ops.core.evaluation import dtypes_of
from graphopt.ops.core.fact import NO_INPUT
from graphopt.ops.core.signatures import check_attributes
from graphopt.options.assumptions import Assumption
from graphopt.symbolic import Condition, Dim, Symbol, symbols_of

Amendment: TypeAlias = Callable[[Fact], Fact]


class Inference(Listener):
    """Listens to the model until `close` is called.

    Reports take the inputs to match their declarations, and the spec to be kept. ONNX Runtime
    enforces neither, so `for_rewriting` relies on no dim's name, unless that is `assumed`, and
    allows for where the runtime is laxer.
    `failures`, `conditions` and `reach` are complete after `settle`.
    """

    def __init__(
        self, model: Model, *, for_rewriting: bool = False, assumed: Assumption = Assumption.NONE
    ) -> None:
        self.model = model
        self.for_rewriting = for_rewriting
        self.assumed = assumed if for_rewriting else assumed | Assumption.DIM_NAMES
        self._empty_inputs = EmptyInputs(model.graph, self._trial)
        self.symbols = Symbols(
            model.graph, self.assumed, for_rewriting, self._empty_inputs.is_never_zero
        )
        self.failures: dict[Node, ContradictionError] = {}
        self.conditions: dict[Node, list[Condition]] = {}  # What each node demands.
        self.reach: dict[Graph, Reach] = {}  # Whether a subgraph runs when its owner does.
        self.trips: dict[Graph, Dim] = {}  # How often the body of a Loop or Scan runs.
        self.bodies: dict[Node, Graph] = {}  # A function's body for each call of it.
        self.unpinned: dict[Value, Type] = {}  # The model's outputs, before any pins.
        self.evaluations = 0
        self._facts: dict[Value, Fact] = {ABSENT: NO_INPUT}
        self._calls: dict[Graph, Node] = {}
        self._versions: dict[Value, int] = {}
        self._assumptions: dict[Value, Amendment] = {}
        # In each graph, the nodes that can't run, each with the node in or at it that fails.
        self._doomed: dict[Graph, dict[Node, Node]] = {}
        # Nodes whose data-dependent size is named after another node's, which reads the same data.
        self._borrowers: dict[Node, set[Node]] = {}
        self._root = Worklist(model.graph)
        self._worklists = {model.graph: self._root}
        # Owners that are queued only because something inside them was edited.
        self._edited_inside: set[Node] = set()
        protect_state(model.graph)
        for value in model.graph.inputs:
            self._facts[value] = self._source_fact(value)
        model.graph.listeners.append(self)

    def close(self) -> None:
        self.model.graph.listeners.remove(self)

    # Queries

    def fact(self, value: Value) -> Fact:
        if self._root.heap and value is not ABSENT:
            until, graph = value.producer, value.graph
            while graph.owner is not None:
                until, graph = graph.owner, graph.owner.graph
            if graph is not self.model.graph:
                self.settle()
            elif until is not None:
                self._run(self._root, until)
        return self._facts.get(value) or self._first_sight(value)

    def version(self, value: Value) -> int:
        """Counts the times that the variable's fact has changed."""
        self.fact(value)
        return self._versions.get(value, 0)

    def causes(self, value: Value) -> frozenset[Cause]:
        """Why the shape isn't a function of the model's input dims. Empty if it is."""
        fact = self.fact(value)
        dims = (dim for tensor in tensors_in(fact.type) for dim in tensor.shape or ())
        opaque = [dim for dim in dims if not isinstance(dim, int) and dim.opaque]
        return (
            fact.causes.union(s for s in symbols_of(opaque) if s.opaque) if opaque else fact.causes
        )

    def missing(self, value: Value) -> frozenset[Need]:
        """The nearest shapes and values that would make the shape known. A root lists itself."""
        return self.symbols.missing(self.causes(value))

    def site(self, node: Node) -> Site:
        """The node as its kernel or cost rule sees it."""
        site = Site(node, [self.fact(value) for value in node.inputs], self.symbols)
        site.results = [self.fact(value) for value in node.outputs]
        return site

    def settle(self) -> None:
        self._run(self._root, None)

    def nodes(self, graph: Graph | None = None) -> Iterator[Node]:
        """All nodes, those of function bodies too, each after everything that it depends on."""
        self.settle()
        for node in graph or self.model.graph:
            if node.subgraphs or node.function:
                for inner in self.inner_graphs(node):
                    yield from self.nodes(inner)
            yield node

    def variables(self, graph: Graph | None = None) -> Iterator[Value]:
        """All variables, in the same order."""
        self.settle()
        graph = graph or self.model.graph
        yield from graph.inputs
        yield from (value for value in graph.initializers if not value.is_input)
        for node in graph:
            if node.subgraphs or node.function:
                for inner in self.inner_graphs(node):
                    yield from self.variables(inner)
            for value in node.outputs:
                if value is not ABSENT:
                    yield value

    def reach_of(self, graph: Graph) -> Reach:
        """Whether the graph runs when the model does."""
        found = Reach.ALWAYS
        while (around := self.node_around(graph)) is not None:
            reach = self.reach.get(graph, Reach.MAYBE)
            if reach is Reach.NEVER:
                return reach
            found, graph = found if reach is Reach.ALWAYS else reach, around.graph
        return found

    # Changing the sources

    def pin_dim(self, name: str, size: int | None) -> None:
        """Give a symbol a number, or with None take that back. Nothing is checked here."""
        origin = self.symbols.origins[name]
        if size is None:
            self.symbols.pinned.pop(name, None)
        else:
            self.symbols.pinned[name] = size
        if origin.kind == "input":
            for value in self.model.graph.inputs:
                self.source_changed(value)
        else:
            self._start_over()  # Any node that met the symbol may have asked for it.

    def replace_dims(self, sizes: Mapping[Symbol, Dim]) -> None:
        """Give single axes of the inputs another size. Their namesakes stay as they are."""
        self.symbols.replaced.update(sizes)
        for value in self.model.graph.inputs:
            self.source_changed(value)

    def assume(self, value: Value, amend: Amendment | None) -> None:
        """Pass whatever is inferred for a variable through `amend`; None takes that back."""
        if amend is None:
            self._assumptions.pop(value, None)
        else:
            self._assumptions[value] = amend
        if value.producer is None:
            self.source_changed(value)
        else:
            self._edited(value.producer)
            # With less or more assumed, a loop around it may have another fixpoint.
            self._edited_inside.clear()

    def assume_also(self, value: Value, amend: Amendment) -> Amendment | None:
        """Amend what is assumed already. Returns that, with which `assume` takes this back."""
        earlier = self._assumptions.get(value)
        self.assume(value, amend if earlier is None else lambda fact: amend(earlier(fact)))
        return earlier

    # Following edits

    def node_added(self, node: Node) -> None:
        self._empty_inputs.stop_trying()
        self._edited(node)

    def node_removed(self, node: Node) -> None:
        if (worklist := self._worklists.get(node.graph)) is not None:
            worklist.discard(node)
        self._recall_symbols(node)
        if self._forget(node):
            self._edited(node.graph.sink)

    def input_changed(self, node: Node, index: int, old: Value) -> None:
        before, after = self._facts.get(old), self._facts.get(node.inputs[index])
        if node.function is not None and ABSENT in (old, node.inputs[index]):
            self._forget(node)  # Its body was made for the inputs that it had.
        if self._recall_symbols(node):
            before = None
        # Placeholders and missing values belong to a variable, not to its fact.
        if before and after and before.same_as(after) and not _may_be_missed(before):
            return
        self._edited(node)

    def source_changed(self, value: Value) -> None:
        if value not in self._facts:
            return
        around = self.node_around(value.graph)
        if value.is_input and around is not None:
            self._edited(around)
        elif self._set(value, self._source_fact(value)) and around is not None:
            self._edited(value.graph.sink)

    # For the rules of operators that have subgraphs

    def inner_graphs(self, node: Node) -> Sequence[Graph]:
        """The node's subgraphs, or the body made for this call."""
        return (self.bodies[node],) if node in self.bodies else node.subgraphs

    def node_around(self, graph: Graph) -> Node | None:
        """The owner of a subgraph, or the call for which a body was made."""
        return graph.owner or self._calls.get(graph)

    def body_of(self, call: Node) -> Graph:
        if call not in self.bodies:
            body = self.bodies[call] = instantiate(call)
            self._calls[body] = call
            protect_state(body)
            for graph in body.graphs():
                for value in graph.values():
                    value.name = f"{call.label}/{value.name}"
        return self.bodies[call]

    def run_graph(self, graph: Graph, inputs: Sequence[Fact]) -> list[Fact]:
        """The facts of a subgraph's outputs, given those of its inputs."""
        worklist = self._worklists.get(graph)
        if worklist is None:
            worklist = self._worklists[graph] = Worklist(graph)
        for value, fact in zip(graph.inputs, inputs, strict=True):
            self._set(value, fact)
        self._run(worklist, None)
        return [self._facts.get(value) or self._first_sight(value) for value in graph.outputs]

    def failure_in(self, graph: Graph) -> Node | None:
        """The first node whose failure makes the graph certain to fail."""
        doomed = self._doomed.get(graph)
        return doomed[min(doomed, key=lambda node: node.position)] if doomed else None

    # Evaluation

    def _run(self, worklist: Worklist, until: Node | None) -> bool:
        """Run the waiting nodes. Returns whether the graph's results may have changed."""
        changed, sink = False, worklist.graph.sink
        while (node := worklist.pop(until)) is not None:
            if node is sink:
                changed = True
            elif node in self._edited_inside:
                # A loop's fixpoint still stands if the edits changed nothing that leaves the body.
                self._edited_inside.discard(node)
                inner = [self._worklists.get(graph) for graph in self.inner_graphs(node)]
                if not inner or any([w is None or self._run(w, None) for w in inner]):  # noqa: C419
                    self._evaluate(node)
            else:
                self._evaluate(node)
        return changed

    def _evaluate(self, node: Node) -> None:
        self.evaluations += 1
        facts = self._facts
        inputs = [facts.get(value) or self._first_sight(value) for value in node.inputs]
        site = Site(node, inputs, self.symbols)
        failure = None
        try:
            if node.subgraphs or node.function:
                results = dispatch.infer_control(self, site)
            else:
                results = infer_node(site)
                if site.is_approximate and self.for_rewriting:
                    results = list(site.results)  # Folding decides whether close is enough.
        except ContradictionError as error:
            failure = error.with_traceback(None)
        except (GraphoptError, MemoryError):
            raise
        except Exception as error:
            # Rules take the attributes' types on trust, and checking them costs time.
            if (failure := check_attributes(node)) is None:
                raise InternalError(
                    f"the rule for {node.key} failed at {node.label}: {error!r}"
                ) from error
        if failure is not None:
            results = _failed(site)
            dispatch.infer_inside_failed(self, node)
            self.failures[node] = failure
        elif self.failures:
            self.failures.pop(node, None)
        if self._doomed or self.failures:
            self._record_doom(node)
        if site.depends_on_data:
            for symbol in symbols_of(dim for fact in results for dim in fact.shape or ()):
                lender = self.symbols.origins[symbol.name].value.producer
                if lender is not None and lender.key == node.key:
                    self._borrowers.setdefault(lender, set()).add(node)
                    self._borrowers.setdefault(node, set())
        if site.conditions and failure is None:
            self.conditions[node] = site.conditions
        elif self.conditions:
            self.conditions.pop(node, None)
        for value, fact in zip(node.outputs, results, strict=True):
            if value is not ABSENT:
                self._set(value, fact)

    def _record_doom(self, node: Node) -> None:
        culprit = node if node in self.failures else None
        for graph in self.inner_graphs(node):
            if culprit is None and self.reach[graph] is Reach.ALWAYS:
                culprit = self.failure_in(graph)
        doomed = self._doomed.setdefault(node.graph, {})
        if doomed.get(node) is not culprit:
            if culprit is None:
                del doomed[node]
            else:
                doomed[node] = culprit
            self._worklists[node.graph].push(node.graph.sink)

    def _set(self, value: Value, fact: Fact) -> bool:
        """Record a fact, and if that is news, queue the nodes that depend on it."""
        if value.mutable:
            fact = Fact(fact.type, causes=fact.causes)
        if value in self._assumptions:
            fact = self._assumptions[value](fact)
        old = self._facts.get(value)
        self._facts[value] = fact
        if old is None or old.same_as(fact):
            return False  # Users of a value that is new are waiting already.
        self._versions[value] = self._versions.get(value, 0) + 1
        producer = value.producer
        for user, _ in value.uses:
            while user.graph is not value.graph and user.graph.owner is not None:
                self._queue(user)
                user = user.graph.owner
            # A use that comes before the producer closes a cycle.
            if producer is None or user.position > producer.position:
                self._queue(user)
        return True

    def _first_sight(self, value: Value) -> Fact:
        self._set(value, self._source_fact(value))
        return self._facts[value]

    def _source_fact(self, value: Value) -> Fact:
        """The fact of an initializer, a model input, or a name that nothing defines."""
        if value.initializer is not None and not value.is_input:
            return Fact.of(value.initializer)
        type_ = self.symbols.input_type(value) if self._is_declared_input(value) else UNKNOWN_TYPE
        if all(tensor.shape is not None for tensor in tensors_in(type_)):
            return Fact(type_)
        return Fact(type_, causes=frozenset([Need(value, "shape")]))

    def _is_declared_input(self, value: Value) -> bool:
        return value.is_input and value.graph is self.model.graph and value.info is not None

    def _queue(self, node: Node) -> None:
        if (worklist := self._worklists.get(node.graph)) is not None:
            worklist.push(node)
        self._edited_inside.discard(node)

    def _trial(self, ceilings: Ceilings) -> Inference:
        trial = Inference(self.model, for_rewriting=True, assumed=self.assumed)
        trial._empty_inputs.go_by(self._empty_inputs)
        trial.replace_dims(
            {s: s.lo if s.lo == most else s.within(s.lo, most) for s, most in ceilings}
        )
        return trial

    def _edited(self, node: Node) -> None:
        self._queue(node)
        while (owner := self.node_around(node.graph)) is not None:
            worklist = self._worklists.get(owner.graph)
            if worklist is not None and owner not in worklist:
                worklist.push(owner)
                self._edited_inside.add(owner)
            node = owner

    def _recall_symbols(self, node: Node) -> bool:
        """Queue the nodes that share a size with this one. Returns whether it may share any."""
        borrowers = self._borrowers.pop(node, None)
        for borrower in borrowers or ():
            if borrower.live:
                self._edited(borrower)
        return borrowers is not None

    def _forget(self, node: Node) -> bool:
        """Drop the records of a node and of all inside it. Returns whether it couldn't run."""
        self.conditions.pop(node, None)
        self.failures.pop(node, None)
        self._edited_inside.discard(node)
        if node.subgraphs or node.function:
            for graph in self.inner_graphs(node):
                if self.node_around(graph) is node:
                    for inner in graph:
                        self._forget(inner)
                    for records in (self._worklists, self._doomed, self._calls, self.reach):
                        records.pop(graph, None)
            self.bodies.pop(node, None)
        return node.graph in self._doomed and self._doomed[node.graph].pop(node, None) is not None

    def _start_over(self) -> None:
        self._edited_inside.clear()
        for graph, worklist in self._worklists.items():
            for node in graph:
                worklist.push(node)


def _may_be_missed(fact: Fact) -> bool:
    """Whether a rule may have asked for this value in vain. Only vectors describe shapes."""
    unknown = fact.constant is None and fact.symbolic is None
    return unknown and (fact.shape is None or len(fact.shape) <= 1 or fact.takes_placeholders)


def _failed(site: Site) -> list[Fact]:
    """Each output is the root of what its dependents lack, so they report nothing new."""
    node = site.node
    try:
        dtypes = dtypes_of(site, operator_of(node))
    except (ContradictionError, AttributeError, LookupError, TypeError, ValueError):
        dtypes = (DType.UNDEFINED,) * len(node.outputs)
    return [
        Fact(TensorType(dtype, None), causes=frozenset([Need(value, "shape")]))
        for value, dtype in zip(node.outputs, dtypes, strict=True)
    ]
