"""The elements of generated inputs."""

from __future__ import annotations

import enum
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np

from graphopt.inference import Inference
from graphopt.ir import Array, DType, MapType, OptionalType, SequenceType, TensorType, Type
from graphopt.runtimes.process import Feed
from graphopt.verify.inputs.landmarks import Nearby
from graphopt.verify.inputs.roles import Profile, Role
from graphopt.verify.inputs.sizes import Sizes, dims_of

Setting: TypeAlias = dict[str, int | None]
"""A value for each switch. None leaves it to its default."""

_MOST_SETTINGS = 32
_LARGEST_COUNT = 1024  # For an integer on which sizes depend.


class Style(enum.Enum):
    PADDED = enum.auto()  # Noise; masks and lengths leave out the end of a row.
    FULL = enum.auto()  # Noise over blocks, as in an image; nothing is masked.
    BROAD = enum.auto()  # Far enough out to saturate activations; masks have holes.
    VAST = enum.auto()
    FAINT = enum.auto()  # Small enough for an epsilon to count.
    MARKED = enum.auto()  # On and around the model's own constants.
    SPOILED = enum.auto()  # With one NaN in each input.
    SMALL = enum.auto()  # These two show the least, and fail the least.
    TAME = enum.auto()


_SCALES = {Style.BROAD: 8, Style.VAST: 300, Style.FAINT: 1e-3, Style.SMALL: 0.1}
_CAREFUL = (Style.SMALL, Style.TAME)


class InputMaker:
    """With `finite`, nothing is drawn that is likely to give NaN or infinity inside a model."""

    def __init__(
        self, inference: Inference, profiles: Sequence[Profile], seed: int, *, finite: bool
    ) -> None:
        self.finite = finite
        self.profiles = profiles
        self.rng = np.random.default_rng(seed)
        facts = ((value.name, inference.fact(value)) for value in inference.model.graph.inputs)
        self.pinned = {name: f.constant.numpy() for name, f in facts if f.constant is not None}

    def settings(self) -> list[Setting]:
        """All combinations of the switches; of many, those one step from all on or all off."""
        choices = {p.name: _positions(p) for p in self.profiles if p.role is Role.SWITCH}
        if math.prod(map(len, choices.values())) <= _MOST_SETTINGS:
            combinations = itertools.product(*choices.values())
            return [dict(zip(choices, each, strict=True)) for each in combinations]
        ends = [{name: values[end] for name, values in choices.items()} for end in (0, -1)]
        steps = (e | {n: v} for n in choices for e in ends for v in choices[n] if v != e[n])
        return [*ends, *itertools.islice(steps, 2 * _MOST_SETTINGS)]

    def feed(self, sizes: Sizes, style: Style, setting: Setting) -> Feed:
        """An input that has a default is left to it, unless the setting says otherwise."""
        free = (p for p in self.profiles if not p.has_default or setting.get(p.name) is not None)
        return self.pinned | {p.name: self.draw(p, sizes, style, setting.get(p.name)) for p in free}

    def draw(self, profile: Profile, sizes: Sizes, style: Style, given: int | None = None) -> Any:
        if (default := profile.value.initializer) is not None and given is None:
            return self._near(default.numpy(), profile, style)
        return self._make(profile, profile.type, sizes, style, given)

    def others(self, profile: Profile, sizes: Sizes, styles: Sequence[Style]) -> Iterator[Any]:
        """Values to try in turn, to see whether the input matters."""
        if profile.role is Role.SWITCH:
            return (self.draw(profile, sizes, styles[0], each) for each in _positions(profile))
        return (self.draw(profile, sizes, style) for style in styles)

    def overrides(self) -> Iterator[Feed]:
        """Other values for all inputs that have defaults, and for the floats among them."""
        changes = {p.name: self.draw(p, {}, Style.PADDED) for p in self.profiles if p.has_default}
        floats = {name: data for name, data in changes.items() if data.dtype.kind == "f"}
        return filter(None, [floats, changes] if len(floats) < len(changes) else [changes])

    def beside_marks(self, feed: Feed) -> Iterator[Feed]:
        """Each lone number to either side of what it is compared with."""
        for profile in self.profiles:
            present = feed.get(profile.name)
            if profile.role in (Role.DATA, Role.LENGTH) and getattr(present, "size", 0) == 1:
                for mark, side in itertools.product(_numbers(profile)[:4], (-1, 0, 1)):
                    number = mark + side * (
                        0.01 * (abs(mark) + 1) if profile.role is Role.DATA else 1
                    )
                    if (
                        number <= _LARGEST_COUNT
                        or profile.role is Role.DATA
                        or not profile.sets_sizes
                    ):
                        yield {profile.name: np.full_like(present, np.array(number))}

    def _make(
        self, profile: Profile, type_: Type, sizes: Sizes, style: Style, given: int | None
    ) -> Any:
        if isinstance(type_, SequenceType):
            count = {Style.FULL: 1, Style.BROAD: 5}.get(style, 3)
            return [self._make(profile, type_.element, sizes, style, given) for _ in range(count)]
        if isinstance(type_, OptionalType):
            inner = self._make(profile, type_.element, sizes, style, given)
            return None if style is Style.FULL else inner
        if isinstance(type_, MapType):
            keys = _words(profile)[:8] if type_.key is DType.STRING else [0, 1, 2]
            return {key: float(self.rng.uniform(0.5, 1.5)) for key in keys}
        if not isinstance(type_, TensorType) or not type_.dtype:
            return None
        if type_.shape is None:
            shape = (2, 3, 4)[: {Style.SMALL: 3, Style.TAME: 1}.get(style, 2)]
        else:
            shape = dims_of(profile.name, type_.shape, sizes)
        if given is not None:
            return np.full(shape, given).astype(type_.dtype.numpy)
        with np.errstate(over="ignore"):
            elements = self._elements(profile, type_.dtype, shape, sizes, style)
            return np.asarray(elements).astype(type_.dtype.numpy)

    def _elements(
        self, profile: Profile, dtype: DType, shape: tuple[int, ...], sizes: Sizes, style: Style
    ) -> Any:
        match profile.role:
            case Role.TEXT:
                return self.rng.choice(np.array(_words(profile), dtype=object), shape)
            case Role.SETTING:
                return self.rng.uniform(0.7, 1.4, shape)
            case Role.DATA:
                return self._floats(profile, shape, style)
            case Role.MASK:
                return self._mask(shape, style)
            case Role.LENGTH if style not in (Style.MARKED, *_CAREFUL):
                return self._lengths(shape, max([*sizes.values(), 0]) or 5, style)
            case Role.POSITION if style in (Style.PADDED, Style.FULL) and shape:
                return np.broadcast_to(np.arange(shape[-1]) % (profile.limit or 1 << 30), shape)
        return self._integers(profile, dtype, shape, style)

    def _floats(self, profile: Profile, shape: tuple[int, ...], style: Style) -> Array:
        rng = self.rng
        noise = np.asarray(rng.standard_normal(shape, np.float32))
        if style is Style.TAME:
            return np.asarray(rng.uniform(0.1, 1, shape))
        if style is Style.MARKED:
            marks = _numbers(profile) or [0.0]
            centres = rng.choice(marks, shape)
            near = centres + noise * (np.abs(centres) + 1) * rng.choice([0.01, 0.5], shape)
            exact = [mark for mark in marks if not isinstance(mark, Nearby)]
            hits = rng.random(shape) < 0.3
            return np.where(hits, rng.choice(exact, shape) if exact else near, near)
        if style is Style.FULL and len(shape) > 2 and noise.size:
            rows, columns = (np.arange(size) // 6 for size in shape[-2:])
            noise = 0.4 * noise + 0.9 * noise[..., rows[:, None], columns][..., ::-1]
        if style is Style.SPOILED and noise.size and not profile.sets_sizes:
            noise.flat[rng.integers(noise.size)] = np.nan
        most = 1 if profile.sets_sizes else _SCALES[Style.BROAD] if self.finite else math.inf
        return noise * min(_SCALES.get(style, 1), most)

    def _mask(self, shape: tuple[int, ...], style: Style) -> Array:
        if not shape or style in (Style.BROAD, Style.VAST):
            holes = np.asarray(self.rng.integers(0, 2, shape))
            if shape and self.finite:
                holes[..., :1] = 1  # Or attention could have nothing to attend to.
            return holes
        if style in (Style.FULL, *_CAREFUL):
            return np.ones(shape)
        kept = np.arange(shape[-1]) < self._lengths(shape[:-1], shape[-1], style)[..., None]
        return kept[..., ::-1] if style is Style.FAINT and not self.finite else kept

    def _lengths(self, shape: tuple[int, ...], longest: int, style: Style) -> Array:
        """Of several rows, the first is full."""
        if style is Style.FULL or longest < 2:
            return np.full(shape, longest)
        lengths = np.asarray(self.rng.integers(longest // 2, longest, shape))
        if lengths.size > 1:
            lengths.flat[0] = longest
        return lengths

    def _integers(
        self, profile: Profile, dtype: DType, shape: tuple[int, ...], style: Style
    ) -> Any:
        rng = self.rng
        if style in _CAREFUL or dtype is DType.BOOL:
            return rng.integers(style is Style.TAME, 2, shape)
        low, high = dtype.limits
        if profile.limit is not None:
            low, high = 0, min(high, profile.limit - 1)
        elif profile.sets_sizes:
            low, high = 0, min(high, _LARGEST_COUNT)
        if style is Style.MARKED and (marks := _numbers(profile)):
            near = rng.choice(marks, shape) + rng.choice([-1, 0, 0, 1], shape)
            return np.clip(near, -1 if profile.limit and dtype.limits[0] else low, high)
        if profile.limit is None and dtype.bits > 8:
            is_wide = style in (Style.BROAD, Style.VAST) and not profile.sets_sizes
            span = int(_SCALES[style]) if is_wide else 0
            low, high = (max(low, -span), span) if span else (profile.sets_sizes, 5)
        return rng.integers(low, high, shape, endpoint=True)

    def _near(self, default: Array, profile: Profile, style: Style) -> Array:
        """Another value for an input that has a default. Floats keep their signs."""
        if default.dtype.kind == "b":
            return np.asarray(~default)
        if default.dtype.kind in "iu":
            step = 1 if style is Style.PADDED else self.rng.choice([-1, 1], default.shape)
            return np.asarray(default + step).astype(default.dtype)
        if default.dtype.kind != "f":
            return np.asarray(
                self.rng.choice(np.array(_words(profile), object), default.shape), object
            )
        factors = self.rng.uniform(1.05, 1.3, default.shape)
        return np.where(default == 0, factors - 1, default * factors).astype(default.dtype)


def _positions(switch: Profile) -> list[int | None]:
    """Its default, those that the model names, then one to either side."""
    named = [int(mark) for mark in _numbers(switch)[:6]] or [1]
    is_flag = isinstance(switch.type, TensorType) and switch.type.dtype is DType.BOOL
    values = [1, 0] if is_flag else [*named, max(named) + 1, min(named) - 1]
    return list(dict.fromkeys([None, *values] if switch.has_default else values))


def _numbers(profile: Profile) -> list[float]:
    return [mark for mark in profile.marks if not isinstance(mark, str)]


def _words(profile: Profile) -> list[str]:
    """The categories that the model itself mentions, and two that it doesn't."""
    return [*(mark for mark in profile.marks if isinstance(mark, str)), "1", "2"]
