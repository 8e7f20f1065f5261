"""What each input is for, as far as its type, its name and its uses tell."""

from __future__ import annotations

import enum
from collections.abc import Sequence
from typing import NamedTuple

from graphopt.inference import index_limits
from graphopt.ir import DType, Type, Value, tensors_in
from graphopt.verify.flow import Flow
from graphopt.verify.inputs.landmarks import Landmarks, Mark

_SETTING_ELEMENTS = 4
# The inputs of these operators that set the size of the result, or the length of the run.
_SIZING = {
    "Range": slice(0, 3),
    "ConstantOfShape": slice(0, 1),
    "Loop": slice(0, 1),
    **dict.fromkeys(("Expand", "Tile", "Pad", "OneHot", "Upsample"), slice(1, 2)),
    "Resize": slice(1, 4),
}


class Role(enum.Enum):
    DATA = enum.auto()  # Floats of any size.
    SETTING = enum.auto()  # A few floats on which sizes depend, such as a speed. Kept near 1.
    SWITCH = enum.auto()  # One flag, or one integer that is compared with a few constants.
    MASK = enum.auto()
    LENGTH = enum.auto()
    POSITION = enum.auto()
    INTEGERS = enum.auto()
    TEXT = enum.auto()


class Profile(NamedTuple):
    value: Value
    type: Type
    role: Role
    marks: Sequence[Mark]
    limit: int | None  # The size of the smallest table that it indexes.
    sets_sizes: bool

    @property
    def name(self) -> str:
        return self.value.name

    @property
    def has_default(self) -> bool:
        return self.value.initializer is not None


def profiles_of(flow: Flow, landmarks: Landmarks) -> list[Profile]:
    """Of the inputs that no pin has fixed."""
    inference = flow.inference
    limits = index_limits(inference)
    sizers = (v for n in inference.nodes() if n.key in _SIZING for v in n.inputs[_SIZING[n.key]])
    sizing = set(flow.inputs_behind(sizers))
    profiles = []
    for value in inference.model.graph.inputs:
        if (fact := inference.fact(value)).constant is None:
            marks, limit = landmarks.values[value.name], limits.get(value)
            profile = Profile(value, fact.type, Role.DATA, marks, limit, value in sizing)
            profiles.append(profile._replace(role=_role(profile, fact.size, landmarks)))
    return profiles


def _role(profile: Profile, size: int | None, landmarks: Landmarks) -> Role:
    tensor = next(iter(tensors_in(profile.type)), None)
    if tensor is None:
        return Role.DATA
    name, dtype, rank = profile.name.lower(), tensor.dtype, len(tensor.shape or ())
    if dtype is DType.STRING:
        return Role.TEXT
    if dtype is DType.BOOL:
        return Role.SWITCH if size == 1 else Role.MASK
    if "mask" in name and rank:
        return Role.MASK
    if not dtype.is_integer:
        is_few = rank < 2 and (size is None or size <= _SETTING_ELEMENTS)
        return Role.SETTING if is_few and profile.sets_sizes else Role.DATA
    if "position" in name and rank:
        return Role.POSITION
    if profile.limit is not None or dtype.bits <= 8:
        return Role.INTEGERS
    if (
        size == 1
        and profile.name in landmarks.selectors
        and not profile.sets_sizes
        and "len" not in name
    ):
        return Role.SWITCH
    return Role.LENGTH if "len" in name or rank < 2 else Role.INTEGERS
