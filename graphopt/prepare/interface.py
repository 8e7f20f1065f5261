"""All that the user asks of a model's interface, in the order in which it is done."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import closing
from typing import TYPE_CHECKING, NamedTuple

from graphopt.inference import Inference, Pins, diagnose
from graphopt.ir import Model
from graphopt.phrases import listed
from graphopt.prepare.editor import Edit
from graphopt.prepare.freezing import freeze_initializers
from graphopt.prepare.pinning import bake_pins
from graphopt.prepare.ports import PortOptions, Ports, edit_ports
from graphopt.prepare.shape_requests import Axis, Request, Sorting

if TYPE_CHECKING:
    from graphopt.prepare.resizing import Resized


class Edited(NamedTuple):
    """How the model's interface now differs from that of its reference."""

    resized: Resized | None
    ports: Ports
    edits: list[Edit]


UNEDITED = Edited(None, Ports({}, {}, {}, []), [])


class Interface(NamedTuple):
    pins: Pins
    inputs: Sequence[str]
    outputs: Sequence[str]
    freeze_initializers: bool
    ports: PortOptions
    slices: Sequence[str] = ()
    frozen_for: str | None = None  # The target, if it takes an input with a default for a constant.

    def edit(self, model: Model) -> Edited:
        requests, edits = self._narrow(model)
        resized = _resized(model, requests)
        ports = edit_ports(model, self.ports)
        return Edited(resized, ports, [*edits, *(resized.edits if resized else ()), *ports.edits])

    def make_reference(self, model: Model, edited: Edited) -> None:
        """Change the original no more than it takes to compare it with the edited model."""
        self._narrow(model)
        if edited.resized is not None:
            from graphopt.prepare.resizing import match_lengths

            match_lengths(model, edited.resized)

    def _narrow(self, model: Model) -> tuple[dict[Axis, Request], list[Edit]]:
        """The edits that leave a part of what the model did. Returns what is left to resize."""
        pins = self.pins
        requests: dict[Axis, Request] = {}
        edits: list[Edit] = []
        if self.inputs or self.outputs:
            from graphopt.prepare.cutting import cut

            early, pins = _split_pins(model, pins)
            requests, edits = _pin(model, early)
            if self.inputs and any(name not in self.inputs for name, _ in requests):
                resized, requests = _resized(model, requests), {}  # The new inputs follow from it.
                edits += resized.edits if resized else ()
            cut(model, self.inputs, self.outputs)
        later, more = _pin(model, pins)
        if self.freeze_initializers:
            freeze_initializers(model)
        elif self.frozen_for and (names := freeze_initializers(model)):
            effect = f"inputs with a default are constants, as they are there: {listed(names, 3)}"
            more.append(Edit(f"--target {self.frozen_for}", effect))
        if self.slices:
            from graphopt.prepare.slicing import slice_outputs

            more += slice_outputs(model, self.slices)
        left = {value.name for value in model.graph.inputs}
        return {a: r for a, r in (requests | later).items() if a[0] in left}, edits + more


def _pin(model: Model, pins: Pins) -> tuple[dict[Axis, Request], list[Edit]]:
    sorting = Sorting(model, pins)
    bake_pins(model, sorting.pins)
    return sorting.requests, sorting.edits


def _resized(model: Model, requests: dict[Axis, Request]) -> Resized | None:
    if not requests:
        return None
    with closing(Inference(model)) as inference:
        if any(finding.severity == "error" for finding in diagnose(inference)):
            return None  # Those are the things to report.
    from graphopt.prepare.resizing import resize

    return resize(model, requests)


def _split_pins(model: Model, pins: Pins) -> tuple[Pins, Pins]:
    """Those of the model's present inputs, and those that must wait for the inputs of a cut."""
    inference = Inference(model)
    inference.close()
    inputs = {value.name for value in model.graph.inputs}
    named = {size for name in inputs & pins.shapes.keys() for size in pins.shapes[name]}
    known = {name for name in pins.dims if name in named or inference.symbols.find(name)}

    def part(early: bool) -> Pins:
        return Pins(
            {n: size for n, size in pins.dims.items() if (n in known) is early},
            {n: shape for n, shape in pins.shapes.items() if (n in inputs) is early},
            {n: value for n, value in pins.values.items() if (n in inputs) is early},
        )

    return part(True), part(False)
