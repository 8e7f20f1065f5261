"""Running a model whose layers have switches for their precision."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from graphopt.findings import VerificationError
from graphopt.inference import Inference
from graphopt.pipeline import Unit
from graphopt.verify.adapters import Adapter
from graphopt.verify.options import VerifyOptions
from graphopt.verify.runtime import Feed, Results, RunError
from graphopt.verify.sampling import sample_feeds, staged_reference


@contextmanager
def switched_runs(
    plain: Sequence[Unit], switched: Sequence[Unit], options: VerifyOptions
) -> Iterator[tuple[list[Feed], Callable[[Feed], Results]]]:
    """Feeds for the plain model, and what runs the switched one."""
    feeds = sample_feeds(plain[0].model, options)
    with staged_reference(switched[0].analysis(Inference), Adapter(), options.seed) as reference:

        def run(feed: Feed) -> Results:
            try:
                return reference.run([feed])[0]
            except RunError as error:
                raise VerificationError(f"the error can't be measured: {error}") from None

        yield feeds, run
