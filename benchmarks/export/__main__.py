"""Build the corpus models that don't exist yet."""

import argparse
import shutil
import sys
import traceback
from collections.abc import Callable
from pathlib import Path

import numpy as np

from benchmarks.corpus import MODEL, Feed, feeds_of, open_session, save_feeds
from benchmarks.export import classical, dynamo, published, torchscript

Builder = Callable[[Path], list[Feed]]

BUILDERS: dict[str, Builder] = {
    builder.__name__: builder
    for builder in (
        published.minilm,
        published.minilm_int8,
        published.piper,
        published.kokoro,
        torchscript.resnet50_ts,
        torchscript.distilgpt2_ts,
        torchscript.vit_ts,
        torchscript.whisper_enc_ts,
        torchscript.loop_ts,
        dynamo.bert_dynamo,
        dynamo.smollm_kv_dynamo,
        dynamo.t5_enc_dynamo,
        classical.sklearn_pipeline,
    )
}


def build(builder: Builder, target: Path) -> None:
    """Build in a scratch folder, so that `target` exists only once it has run on every feed."""
    scratch = target.with_name(f".{target.name}.partial")
    shutil.rmtree(scratch, ignore_errors=True)
    scratch.mkdir(parents=True)
    try:
        save_feeds(scratch, builder(scratch / MODEL))
        session = open_session(scratch / MODEL)
        for index, feed in enumerate(feeds_of(scratch)):
            arrays = (out for out in session.run(None, feed) if isinstance(out, np.ndarray))
            if not all(np.isfinite(array).all() for array in arrays):
                raise ValueError(f"feed {index} gives a non-finite output")
        scratch.rename(target)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.export", description=__doc__)
    parser.add_argument("out_dir", type=Path, metavar="OUT_DIR")
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(BUILDERS))
    args = parser.parse_args()
    if unknown := [name for name in args.names if name not in BUILDERS]:
        parser.error(f"unknown models: {', '.join(unknown)}")

    status = 0
    for name in args.names or BUILDERS:
        target = args.out_dir / name
        if target.exists():
            continue
        print(f"building {name}", file=sys.stderr)
        try:
            build(BUILDERS[name], target)
        except Exception:  # One broken model must not stop the rest.
            traceback.print_exc()
            status = 1
    return status


if __name__ == "__main__":
    sys.exit(main())
