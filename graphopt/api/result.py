"""What `infer` and `optimize` return."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path

from onnx import ModelProto

from graphopt.findings import Code, Exit, GraphoptError, ModelError, UsageError
from graphopt.gates.checks import Gatekeeper
from graphopt.io import (
    Annotations,
    Form,
    encoded_size,
    stored_size,
    to_proto,
    write_models,
)
from graphopt.io.destinations import checked_file, make_folder_for, paths_in_folder
from graphopt.ir import Model
from graphopt.report.model import Report
from graphopt.runtimes import Target


class Result:
    """A report, and the model that it describes. The weights are still in the source file."""

    def __init__(
        self,
        report: Report,
        ranks: Sequence[tuple[Model, Annotations]] = (),
        refusal: GraphoptError | None = None,
        gatekeeper: Gatekeeper | None = None,
        target: Target | None = None,
    ) -> None:
        self.report = report
        self._target = target
        self._gatekeeper = gatekeeper
        self._met_gates = report.exit_code == Exit.OK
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
        An optimized model that met `max_size` isn't written in a form that doesn't.
        """
        form = Form(external_data)
        self.measure(path, form)
        if self._met_gates and self.report.optimization and self.report.exit_code != Exit.OK:
            message = f"written as {path}, the model would be larger than the gates allow"
            raise ModelError(message, Code.FILE_TOO_LARGE)
        self.write(path, form)

    def measure(self, path: str | os.PathLike[str], form: Form) -> None:
        """Have the size gate judge what would be written, which may be padded, or text."""
        keeper = self._gatekeeper
        if keeper is not None and keeper.gates.max_size is not None:
            pairs = zip(self._ranks, self._targets(path), strict=True)
            sizes = [encoded_size(*rank, target, self._fitted(form)) for rank, target in pairs]
            if self.report.optimization is None:  # `infer` judges its input too.
                sizes.append(stored_size(self._ranks[0][0]))
            keeper.judge_again(self.report, max(sizes))

    def write(self, path: str | os.PathLike[str], form: Form) -> None:
        """`save`, without asking the gates."""
        if self._refusal is not None:
            raise self._refusal
        targets = self._targets(path)
        if len(targets) == 1:
            checked_file(path)
        for target in targets:
            make_folder_for(target)
        sizes = write_models(self._ranks, targets, self._fitted(form))
        report = self.report
        report.written += map(str, targets)
        if report.optimization is not None and report.summary is not None:
            report.summary = report.summary._replace(file_bytes=max(sizes))

    def _fitted(self, form: Form) -> Form:
        if self._target is None or self._target.external_data:
            return form
        if form.external:
            raise UsageError(f"{self._target.name} doesn't read external data")
        return form._replace(external=False)

    def _targets(self, path: str | os.PathLike[str]) -> list[Path]:
        if len(self._ranks) == 1:
            return [Path(path)]
        sources = [m.path or Path(f"rank{i}.onnx") for i, (m, _) in enumerate(self._ranks)]
        return paths_in_folder(Path(path), sources)
