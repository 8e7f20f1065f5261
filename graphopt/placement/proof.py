"""Whether the ranks together compute what the original does, judged without running them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial

from graphopt.findings import Code, Finding, Severity
from graphopt.ir import Shape, TensorType, Value, format_shape
from graphopt.ops import Fact
from graphopt.placement import sums
from graphopt.placement.constants import Constants, is_data
from graphopt.placement.exchanges import exchange_placements
from graphopt.placement.facts import Cut, Fault, LostError, Placement
from graphopt.placement.interface import Interface, Output, Portion, tilings
from graphopt.placement.mismatches import describe_part
from graphopt.placement.original import Original
from graphopt.placement.rank import Rank
from graphopt.placement.selections import Selection
from graphopt.placement.views import View
from graphopt.placement.weights import UnknownDataError, same_data
from graphopt.replica.rendezvous import StuckError, run_together
from graphopt.symbolic import Dim, Symbol, substitute, symbol


class Proof:
    """Takes over the inferences: from here on, their input dims are the original's."""

    def __init__(self, interface: Interface) -> None:
        self.interface = interface
        self.assumptions: list[str] = []
        self.stuck: Finding | None = None  # A mismatch or a hang of collectives.
        self._share_dims()
        inputs = [each.value for each in interface.inputs]
        self.original = Original(interface.original, Constants(), inputs)
        self.ranks = [self._rank(number) for number in range(len(interface.ranks))]
        self.fault = self.original.fault or self._first_fault()
        if any(rank.masks_ids for rank in self.ranks):
            self.assumptions.append("No id that an embedding's shards look up is negative.")

    @property
    def proved(self) -> bool:
        return self.fault is None

    def finding(self, severity: Severity) -> Finding | None:
        """Why nothing is proved, unless `stuck` says it all."""
        if self.fault is None or (self.stuck and self.stuck.message == self.fault.message):
            return None
        node, message, details, hint, telling = self.fault
        return Finding(
            Code.PLACEMENT_LOST if telling else Code.NOT_PROVED,
            severity,
            message if telling else f"not proved: {message}",
            node=None if node is None else node.label,
            operator=None if node is None else node.op_type,
            details=details,
            hint=hint,
        )

    def _share_dims(self) -> None:
        interface = self.interface
        original, text = interface.original, interface.original.symbols.text
        sizes: dict[Symbol, Dim] = dict(interface.sizes)
        self.assumptions += (
            f"{text(dim)} is {size}, as on the ranks." for dim, size in sizes.items()
        )
        origins = {
            n: origin for n, origin in original.symbols.origins.items() if origin.kind == "input"
        }
        for dim, count in interface.multiples.items():
            if count > 1 and isinstance(dim, Symbol) and dim not in sizes:
                share = symbol(f"({dim} / {count})")
                sizes[dim], origins[share.name] = share * count, origins[dim.name]
                self.assumptions.append(f"{text(dim)} is a multiple of {count}.")
        inferences = dict.fromkeys([original, *interface.ranks])
        for inference in inferences:
            inference.symbols.origins |= origins
            for value in inference.model.graph.inputs:
                if value.initializer is not None and not value.mutable:
                    inference.assume(value, partial(_replaced, Fact.of(value.initializer)))
        if any(v.initializer for each in inferences for v in each.model.graph.inputs):
            self.assumptions.append("Inputs that have defaults keep them.")
        for value, twins, portions, _ in interface.inputs:
            fact = original.fact(value)
            shape = fact.shape and tuple(substitute(size, sizes) for size in fact.shape)
            whole = fact if shape is None else Fact(TensorType(fact.dtype, shape))
            original.assume(value, partial(_replaced, whole))
            for rank, twin, portion in zip(interface.ranks, twins, portions, strict=True):
                own = shape and tuple(part.length for part in _box(shape, portion))
                if twin is not None:
                    part = (
                        Fact(TensorType(fact.dtype, own))
                        if isinstance(fact.type, TensorType)
                        else fact
                    )
                    rank.assume(twin, partial(_replaced, part))

    def _rank(self, number: int) -> Rank:
        inputs: dict[Value, Placement] = {}
        for value, twins, portions, _ in self.interface.inputs:
            whole, twin = self.original.placed(value).view, twins[number]
            box = _box(whole.shape, portions[number])
            if twin is not None and (view := whole.boxed(box)) is not None:
                cuts = (Cut(twin.name, describe_part(whole, i, box[i])) for i in portions[number])
                inputs[twin] = Placement(view, cut=next(cuts, None))
        place = number, len(self.interface.ranks)
        return Rank(self.interface.ranks[number], self.original, place, inputs)

    def _first_fault(self) -> Fault | None:
        exchange = partial(exchange_placements, original=self.original)
        try:
            run_together([rank.run() for rank in self.ranks], exchange)
            faults = [*self._wrong_outputs()]
        except StuckError as error:
            faults = []
            if not any(rank.skips_collectives for rank in self.ranks):
                self.stuck = error.finding
                faults = [Fault(error.node, str(error))]
        except UnknownDataError:
            return Fault(
                None, "a constant is computed in a way that can't be followed", telling=False
            )
        faults += (fault for rank in self.ranks for fault in rank.faults)
        faults = faults or [fault for rank in self.ranks for fault in rank.risks.values()]
        return min(faults, key=Fault.order, default=None)

    def _wrong_outputs(self) -> Iterator[Fault]:
        values = self.interface.original.model.graph.outputs
        for output, value in zip(self.interface.outputs, values, strict=True):
            try:
                self._check_output(output, self.original.placed(value).view)
            except LostError as error:
                yield error.fault

    def _check_output(self, output: Output, whole: View) -> None:
        ranks = [self.ranks[number] for number in output.places]
        values = [r.inference.model.graph.outputs[output.places[r.number]] for r in ranks]
        known = [rank.of(value) for rank, value in zip(ranks, values, strict=True)]
        if faults := [each for each in known if isinstance(each, Fault)]:
            raise LostError(min(faults, key=Fault.order))
        held = [each for each in known if isinstance(each, Placement)]
        producer = values[0].producer
        if output.join == "sum" and producer and len({each.view for each in held}) == 1:
            held = [sums.reduced(held, "sum", producer)]
        for each in held:
            if each.terms:
                raise LostError(sums.unfinished(each, None))
        axis = output.join if isinstance(output.join, int) else None
        if output.join != "sum" or len(held) == 1:
            for portions in tilings(whole.shape, [each.view.shape for each in held], axis):
                parts = (whole.boxed(_box(whole.shape, portion)) for portion in portions)
                if all(_holds(each.view, part) for each, part in zip(held, parts, strict=True)):
                    return
        suspects = (each.suspect for each in held if each.suspect)
        raise LostError(next(suspects, None) or _misfit(output.name, values[0], held, whole))


def _holds(view: View, part: View | None) -> bool:
    stored = part is not None and is_data(view) and is_data(part)
    return part is not None and (same_data if stored else View.same_as)(view, part)


def _misfit(name: str, value: Value, held: Sequence[Placement], whole: View) -> Fault:
    boxes = [each.view.within(whole) for each in held]
    if None in boxes:
        shapes = (format_shape(view.shape) for view in (held[0].view, whole))
        message = f"the ranks' `{value.name}` is not the original's `{name}`, nor a part of it"
        detail = "their shapes are {} and {}".format(*shapes)
        return Fault(value.producer, message, (detail,), telling=held[0].view.root is whole.root)
    details = []
    for number, (each, box) in enumerate(zip(held, boxes, strict=True)):
        pairs = enumerate(zip(box or (), whole.shape, strict=True))
        parts = [
            f"{part} of axis {axis}" for axis, (part, size) in pairs if not part.is_whole(size)
        ]
        source = f", since `{each.cut.name}` holds {each.cut.part}" if parts and each.cut else ""
        details.append(f"rank {number} has {' and '.join(parts) or 'all of it'}{source}")
    message = f"the ranks' parts, joined in their order, don't make up `{name}`"
    return Fault(value.producer, message, tuple(details[:8]))


def _box(shape: Shape, portion: Portion) -> list[Selection]:
    box = [Selection.run(0, size) for size in shape]
    for axis, span in portion.items():
        start, stop = (shape[axis] * end.numerator // end.denominator for end in span)
        box[axis] = Selection.run(start, stop - start)
    return box


def _replaced(new: Fact, old: Fact) -> Fact:
    return new
