"""Run graphopt beside its peers. Prints Markdown, and saves the raw figures as JSON.

Exits with 1 if graphopt failed or gave a wrong result. Needs Linux.
"""

import argparse
import json
import os
import platform
import re
import sys
import tempfile
from dataclasses import asdict
from importlib import metadata
from pathlib import Path

from benchmarks import tables
from benchmarks.corpus import MODEL
from benchmarks.race import Track
from benchmarks.suites import SUITES, Sitting
from benchmarks.tools import PEERS


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("suites", nargs="*", metavar="SUITE", help=f"{', '.join(SUITES)} (default: all)")
    add("--dir", type=Path, required=True, help="holds corpus/, peers/ and graphopt/")
    add("--graphopt", type=Path, help="the program (default: DIR/graphopt/bin/graphopt)")
    add("--models", nargs="+", metavar="NAME", help="corpus models (default: all)")
    add(
        "--tools",
        nargs="+",
        choices=["graphopt", *PEERS],
        metavar="TOOL",
        help="%(choices)s (default: all; for latency, decoding, scaling and large, graphopt alone)",
    )
    add("--runs", type=int, default=3, help="times are the median of this many (default: 3)")
    add("--timeout", type=int, default=300, help="seconds for one run (default: 300)")
    add(
        "--skip-peer-checks",
        action="store_true",
        help="don't run the peers' optimized models; a wrong one may then count as the best",
    )
    add("--sizes", nargs="+", type=int, default=[10_000, 100_000], help="nodes, for scaling")
    add("--gigabytes", type=float, default=6, help="of weights, for large (default: 6)")
    add("--json", type=Path, help="where the raw figures go (default: DIR/results.json)")
    args = parser.parse_args()

    args.dir = args.dir.absolute()
    args.graphopt = (args.graphopt or args.dir / "graphopt/bin/graphopt").absolute()
    args.json = args.json or args.dir / "results.json"
    built = sorted(path.parent.name for path in args.dir.glob(f"corpus/[!.]*/{MODEL}"))
    if not built:
        parser.error(f"no models in {args.dir / 'corpus'}; `make bench` builds them")
    args.models = args.models or built
    for kind, chosen, known in (("suite", args.suites, SUITES), ("model", args.models, built)):
        if unknown := [name for name in chosen if name not in known]:
            parser.error(f"unknown {kind} {unknown[0]}; choose from {', '.join(known)}")
    if (args.tools is None or "graphopt" in args.tools) and not args.graphopt.exists():
        parser.error(f"{args.graphopt} doesn't exist; `make bench` installs it")
    if args.runs < 1:
        parser.error("--runs must be at least 1")
    return args


def hardware() -> str:
    cpu = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    return (
        f"{cpu[1] if cpu else platform.machine()}, {len(os.sched_getaffinity(0))} cores, "
        f"{memory / 2**30:.0f} GB, {platform.system()}, Python {platform.python_version()}"
    )


def versions(environment: Path) -> str:
    folders = [str(path) for path in environment.glob("lib/python*/site-packages")]
    packages = (f"{p.name} {p.version}" for p in metadata.distributions(path=folders))
    return ", ".join(sorted(package for package in packages if package.startswith("onnx")))


def main() -> int:
    args = parse_arguments()
    setup = {"hardware": hardware(), "packages": versions(args.dir / "peers"), "runs": args.runs}
    print("\n".join(f"- {key.capitalize()}: {value}" for key, value in setup.items()), flush=True)
    # Not the system's temporary folder, which may be held in memory.
    with tempfile.TemporaryDirectory(prefix="scratch-", dir=args.dir) as scratch:
        sitting = Sitting(
            Track(args.graphopt, args.dir / "peers/bin", Path(scratch), args.timeout),
            folders=[args.dir / "corpus" / name for name in args.models],
            tools=args.tools,
            runs=args.runs,
            check_peers=not args.skip_peer_checks,
            sizes=args.sizes,
            gigabytes=args.gigabytes,
        )
        for name, suite in SUITES.items():
            if args.suites and name not in args.suites:
                continue
            sitting.results[name] = list(suite(sitting))
            print("", *tables.blocks(name, sitting.results[name]), sep="\n\n", flush=True)
            raw = json.dumps(setup | {"suites": sitting.results}, indent=1, default=asdict)
            args.json.write_text(raw)
    print(f"Raw figures: {args.json}", file=sys.stderr)
    results = (result for results in sitting.results.values() for result in results)
    return int(any(result.fault and result.tool not in PEERS for result in results))


if __name__ == "__main__":
    sys.exit(main())
