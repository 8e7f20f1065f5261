"""What `infer` and `optimize` return."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path

from onnx import ModelProto

from graphopt.findings import GraphoptError
from graphopt.io import Annotations, to_proto, write_model
from graphopt.io.destinations import checked_file, make_folder_for, paths_in_folder
from graphopt.ir import Model
from graphopt.report.model import Report


class Result:
    """A report, and the model that it describes. The weights are still in the source file."""

    def __init__(
        self,
        report: Report,
        ranks: Sequence[tuple[Model, Annotations]] = (),
        refusal: GraphoptError | None = None,
    ) -> None:
        self.report = report
        self._ranks = ranks
        self._refusal = refusal  # Why there is no model to give.

    def __repr__(self) -> str:
        return f"<Result with {self.report!r}>"

    def to_proto(self, rank: int = 0) -> ModelProto:
        """The model, with its weights loaded."""
        if self._refusal is not None:
            raise self._refusal
        return to_proto(*self._ranks[rank])

    def save(self, path: str | os.PathLike[str], *, external_data: bool | None = None) -> None:
        """Write the model, whole or not at all. For several ranks, `path` is a folder.

        Weights stay inline or external as they were, unless `external_data` says otherwise.
        """
        if self._refusal is not None:
            raise self._refusal
        if len(self._ranks) == 1:
            targets = [checked_file(path)]
        else:
            sources = [m.path or Path(f"rank{i}.onnx") for i, (m, _) in enumerate(self._ranks)]
            targets = paths_in_folder(Path(path), sources)
            for target in targets:
                make_folder_for(target)
        sizes = [
            write_model(model, target, annotations, external_data=external_data)
            for target, (model, annotations) in zip(targets, self._ranks, strict=True)
        ]
        report = self.report
        report.written += map(str, targets)
        if report.optimization is not None and report.summary is not None:
            report.summary = report.summary._replace(file_bytes=sizes[0])
