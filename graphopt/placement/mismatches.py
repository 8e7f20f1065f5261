"""Saying how a rank's operand differs from the part of the original's that it should be."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence

from graphopt.ir import Node, format_shape
from graphopt.placement import weights
from graphopt.placement.constants import is_data
from graphopt.placement.facts import Cut, Fault, Placement
from graphopt.placement.selections import Selection
from graphopt.placement.views import View


def cut_of(name: str, ours: Placement, theirs: View, axis: int, part: Selection) -> Cut:
    """The weight or input from which an operand has this part of an axis."""
    if ours.cut is not None and ours.cut.part:
        return ours.cut
    return Cut(name if ours.cut is None else ours.cut.name, describe_part(theirs, axis, part))


def describe_part(whole: View, axis: int, part: Selection) -> str:
    """A matrix's rows and columns are those in the file, whatever transposes it."""
    steps, shape = whole.axes[axis], whole.root.shape or ()
    stored = len(steps) == 1 and steps[0].axis >= 0 and steps[0].length == shape[steps[0].axis]
    if whole.root.tensor is not None and stored and len(shape) == 2:
        return f"{('rows', 'columns')[steps[0].axis]} {part}"
    return f"elements {part}" if len(whole.axes) == 1 else f"{part} of axis {axis}"


class Mismatch:
    def __init__(
        self, node: Node, rank: int, names: tuple[str, str], ours: Placement, theirs: View
    ) -> None:
        self.node, self.rank, self.ours, self.theirs = node, rank, ours, theirs
        self.name, self.their_name = names
        self.is_part = False  # Whether it is some other part of the original's operand.

    def unrelated(self) -> Fault:
        shapes = (format_shape(view.shape) for view in (self.ours.view, self.theirs))
        name = self.ours.cut.name if self.ours.cut and is_data(self.ours.view) else self.name
        message = f"`{name}` on rank {self.rank} is no part of the original's `{self.their_name}`"
        detail = "their shapes are {} and {}".format(*shapes)
        if is_data(self.ours.view) and is_data(self.theirs):
            detail += ", and the data differs"
        return self.ours.suspect or Fault(self.node, message, (detail,))

    def misplaced(
        self,
        wanted: Sequence[Selection],
        labels: Sequence[Hashable | None],
        cuts: Mapping[Hashable, Cut],
        search: bool,
    ) -> Fault:
        view = self.ours.view
        if is_data(view) and is_data(self.theirs):
            held = weights.locate(view, self.theirs, {}) if search else None
        else:
            held = view.within(self.theirs)
        differing = [axis for axis, part in enumerate(held or ()) if part != wanted[axis]]
        if held is None or not differing or self.ours.suspect:
            return self.unrelated()
        self.is_part, axis = True, differing[0]
        own = cut_of(self.name, self.ours, self.theirs, axis, held[axis])
        if held[axis].is_whole(self.theirs.shape[axis]):
            own = Cut(own.name if is_data(view) else self.name, "all")
        start = f"`{own.name}` holds {own.part} on rank {self.rank}"
        here = f"so `{self.name}` has {held[axis]} of axis {axis}, where {wanted[axis]} is needed"
        details = () if own.name == self.name else (here,)
        if labels[axis] is None:
            hint = "gather the shards before it"
            return Fault(self.node, f"{start}, but it needs that axis whole", details, hint)
        other = cuts.get(labels[axis])
        rest = "another input is whole" if other is None else f"`{other.name}` {other.part}"
        return Fault(self.node, f"{start}, but {rest}", details)
