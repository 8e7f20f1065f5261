"""What graphopt has to say about a model, and the errors that stop a run."""

from __future__ import annotations

import enum
from collections.abc import Iterable
from typing import Literal, NamedTuple

Severity = Literal["error", "warning", "note"]


class Exit(enum.IntEnum):
    OK = 0
    MODEL = 1
    USAGE = 2
    FILE = 3
    VERIFICATION = 4
    BUG = 70
    INTERRUPTED = 130


class Code(enum.StrEnum):
    """The stable name of a kind of finding. Scripts match on these: add, never rename."""

    meaning: str

    def __new__(cls, name: str, meaning: str = "") -> Code:
        code = str.__new__(cls, name)
        code._value_ = name
        code.meaning = meaning
        return code

    # Files
    UNREADABLE_FILE = "unreadable-file", "A file can't be read or written, or is past a limit."
    MISSING_EXTERNAL_DATA = "missing-external-data", "A file of weights isn't where it should be."

    # Structure
    UNDEFINED_INPUT = "undefined-input", "A variable is read, but nothing produces it."
    DUPLICATE_NAME = "duplicate-name", "A variable is defined more than once."
    CYCLE = "cycle", "Nodes depend on each other's results."
    UNSORTED_NODES = "unsorted-nodes", "Nodes came before their producers, and were sorted."
    TIDIED = "tidied", "The file breaks a rule of ONNX harmlessly, and is written without that."
    REPAIRED = "repaired", "With --repair: a fault of the file was mended."

    # Inference
    SHAPE_MISMATCH = "shape-mismatch", "The shapes of a node's inputs contradict each other."
    TYPE_MISMATCH = "type-mismatch", "An input has an element type that the operator rejects."
    BAD_AXIS = "bad-axis", "An axis is out of range or repeated."
    INDEX_OUT_OF_RANGE = "index-out-of-range", "A constant index lies outside its tensor."
    IMPOSSIBLE_RESHAPE = "impossible-reshape", "A Reshape changes the number of elements."
    INVALID_NODE = "invalid-node", "A node's attributes, inputs or outputs break its signature."
    UNKNOWN_OPERATOR = "unknown-operator", "graphopt has no rule for an operator."
    ONLY_EMPTY = "only-empty", "A node can run only on tensors that have no elements."
    TRAINING_MODE = "training-mode", "A BatchNormalization or Dropout runs as in training."
    FIXED_SIZE = "fixed-size", "A dim is fixed, though its name or a -1 suggests otherwise."
    STALE_SHAPE = "stale-shape", "A declared type or shape contradicts the inferred one."

    # Passes
    OVERRIDABLE_INITIALIZERS = "overridable-initializers", "Inputs with defaults block folding."
    NOT_CONVERGED = "not-converged", "Rewriting stopped at its limit with rules still applying."
    UPGRADE_FAILED = "upgrade-failed", "With --opset: an operator can't be converted."
    LOWERING_FAILED = (
        "lowering-failed",
        "A node that the opset or the target lacks can't be replaced.",
    )
    UPGRADE_WOULD_FUSE = "upgrade-would-fuse", "A higher opset has operators for these patterns."
    NEEDS_ASSUMPTION = "needs-assumption", "With --assume, more rewrites would be right."
    CONSTANTS_KEPT = "constants-kept", "Folding these constants would exceed --max-growth."
    FAULTY_RULE = (
        "faulty-rule",
        "A rule proposed an invalid node or another shape, and was refused.",
    )

    # Precision
    PRECISION_UNCHANGED = "precision-unchanged", "With --precision: no layer was lowered."
    ERROR_BUDGET_MISSED = "error-budget-missed", "No lower precision stays within --max-error."

    # Replicas
    NOT_EQUAL = "not-equal", "A variable that is expected to be equal on all replicas may differ."
    STATE_DRIFT = "state-drift", "State that starts out equal on all replicas doesn't stay so."
    COLLECTIVE_HANG = "collective-hang", "Only some members of a group may reach a collective."
    COLLECTIVE_MISMATCH = "collective-mismatch", "The ranks' collectives or their shapes differ."
    RANK_MISMATCH = "rank-mismatch", "The files of one sharded model aren't built alike."
    REDUNDANT_COLLECTIVE = "redundant-collective", "A collective's input is equal already."
    REPEATED_ADDEND = "repeated-addend", "A sum across replicas counts an equal addend N times."
    SHARED_MASK = "shared-mask", "A seeded Dropout gives every replica the same mask."
    CALLS_DISAGREE = "calls-disagree", "A function's argument is equal at only some of its calls."
    SHARDS_UNKNOWN = "shards-unknown", "One file can't show which weights are shards."
    ASSUMED_TO_DIFFER = "assumed-to-differ", "An unknown operator's results count as differing."
    AMBIGUOUS_COLLECTIVE = "ambiguous-collective", "A collective leaves open what it does."
    PLACEMENT_LOST = "placement-lost", "A rank's node doesn't compute its part of the original."
    NOT_PROVED = "not-proved", "No rule shows that the ranks compute what the original does."

    # Verification
    VERIFICATION_FAILED = "verification-failed", "Two models gave different results."
    PARTLY_VERIFIED = "partly-verified", "Some outputs weren't compared, or parts never exercised."
    RAN_ON_TARGET = "ran-on-target", "With --target: the result was also run on that runtime."
    NOT_RUN_ON_TARGET = "not-run-on-target", "With --target: that runtime isn't installed."

    # Timing
    NOT_TIMED = "not-timed", "With bench: the runtime doesn't load or run a model."
    OTHER_INPUTS = "other-inputs", "With bench: a model can't take the first one's inputs."
    TOO_SLOW = "too-slow", "With --max-ratio: a model is too slow beside the first."

    # Gates
    NOT_STATIC = "not-static", "With --require-static: a shape isn't all numbers."
    UNKNOWN_SHAPE = "unknown-shape", "With --fail-on unknown-shape: a shape can't be inferred."
    WARNINGS = "warnings", "With --fail-on warning: there are warnings."
    TOO_MANY_NODES = "too-many-nodes", "With --max-nodes: the model is over that budget."
    FILE_TOO_LARGE = "file-too-large", "With --max-size: the model is over that budget."
    FORBIDDEN_OPERATOR = "forbidden-operator", "With --forbid-op: the model uses that operator."
    UNFIT_FOR_TARGET = "unfit-for-target", "With --target: the runtime won't take this."
    REGRESSION = "regression", "With --baseline: something is new or worse."
    INTERFACE_CHANGED = "interface-changed", "With --baseline: an input or output differs."

    # The run itself
    USAGE = "usage", "An option is wrong, or a pin contradicts the model."
    INTERNAL_ERROR = "internal-error", "A bug in graphopt or in a plugin."
    INTERRUPTED = "interrupted", "The run was stopped with Ctrl-C."


class Finding(NamedTuple):
    """One thing that the user should know. Every string is plain text."""

    code: Code
    severity: Severity
    message: str
    node: str | None = None
    variable: str | None = None
    operator: str | None = None
    details: tuple[str, ...] = ()  # Lines of evidence, shown under the message.
    hint: str | None = None  # What to do about it.
    path: tuple[str, ...] = ()  # Variables that lead from the cause to `variable`.
    known: bool = False  # The baseline has it too, so it fails no gate.


class GraphoptError(Exception):
    """A run can't go on. The message names the cause and, where there is one, the cure."""

    exit_code = Exit.BUG
    code = Code.INTERNAL_ERROR

    @staticmethod
    def covering(error: BaseException) -> GraphoptError:
        """Any exception as one that can be reported."""
        if isinstance(error, GraphoptError):
            return error
        if isinstance(error, KeyboardInterrupt):
            return InterruptError("interrupted")
        if isinstance(error, MemoryError):
            return FileError("out of memory: the model is too large for this machine")
        return InternalError(repr(error))


class ModelError(GraphoptError):
    """The model has errors, so the work that was asked for can't be done."""

    exit_code = Exit.MODEL

    def __init__(self, message: str, code: Code = Code.INVALID_NODE) -> None:
        super().__init__(message)
        self.code = code


class UnfitError(ModelError):
    """Some nodes can neither stay nor be replaced. Each finding names those of one kind."""

    def __init__(self, findings: list[Finding]) -> None:
        super().__init__("; ".join(finding.message for finding in findings), Code.LOWERING_FAILED)
        self.findings = findings


class UsageError(GraphoptError):
    """An option is wrong, or a pin contradicts the model."""

    exit_code = Exit.USAGE
    code = Code.USAGE

    @classmethod
    def unknown(cls, kind: str, name: str, known: Iterable[str]) -> UsageError:
        """The error for a name that doesn't exist, with the nearest one that does."""
        import difflib

        names = {str(each).lower(): each for each in known}
        nearest = difflib.get_close_matches(name.lower(), names, n=1, cutoff=0.5)
        suggestion = f"; did you mean '{names[nearest[0]]}'?" if nearest else ""
        if not nearest and 0 < len(names) <= 8:
            suggestion = f"; choose from {', '.join(names.values())}"
        return cls(f"unknown {kind} '{name}'{suggestion}")


class FileError(GraphoptError):
    """A file can't be read or written, or is past a stated limit."""

    exit_code = Exit.FILE
    code = Code.UNREADABLE_FILE


class VerificationError(GraphoptError):
    """Verification found a difference, or could compare nothing."""

    exit_code = Exit.VERIFICATION
    code = Code.VERIFICATION_FAILED


class InterruptError(GraphoptError):
    """The user pressed Ctrl-C."""

    exit_code = Exit.INTERRUPTED
    code = Code.INTERRUPTED


class InternalError(GraphoptError):
    """A bug in graphopt or in a plugin. The message names the pass or rule, and the node."""
