"""The order of the built-in passes. A plugin's pass comes after those of its stage."""

from __future__ import annotations

import enum


class Stage(enum.IntEnum):
    """When a pass runs. Neighbouring rule passes of one stage share one walk over the graph."""

    PREPARE = 0
    SIMPLIFY = 1
    FUSE = 2  # Patterns of many nodes, which match best once simplified.
    LOWER = 3  # Rewrites that would hide a pattern from an earlier stage.
    FINISH = 4


ORDER: dict[Stage, tuple[str, ...]] = {
    Stage.PREPARE: (
        "inline-functions",
        "simplify-collectives",
        "remove-dead-code",
        "fold-constants",
        "merge-common-subexpressions",
        "note-nonempty-dims",
    ),
    Stage.SIMPLIFY: (
        "remove-no-ops",
        "simplify-reshapes",
        "simplify-slices",
        "simplify-concats",
        "simplify-indexing",
        "simplify-control-flow",
        "resolve-containers",
        "fold-padding",
        "simplify-casts",
        "remove-neutral-elements",
        "simplify-logic",
        "merge-clamps",
        "simplify-arithmetic",
        "simplify-broadcasts",
        "unmerge-batches",
        "share-sizes",
    ),
    Stage.FUSE: (
        "fuse-activations",
        "fuse-swish",
        "fuse-softmax",
        "fuse-normalizations",
        "fuse-rotary-embeddings",
        "fuse-attention",
        "use-runtime-attention",
    ),
    Stage.LOWER: (
        "share-grouped-heads",
        "merge-computed-reshapes",
        "gather-repeats",
        "fold-into-weights",
        "fold-input-scaling",
        "merge-into-products",
        "hoist-elementwise",
        "hoist-slices",
        "assume-nonempty-attention",
        "split-instead-of-slices",
        "cancel-transposes",
        "cancel-reshapes",
        "flatten-batches",
    ),
    Stage.FINISH: (
        "narrow-integers",
        "merge-tied-weights",
        "merge-duplicate-weights",
        "join-sibling-products",
    ),
}

STAGES = {name: stage for stage, names in ORDER.items() for name in names}
