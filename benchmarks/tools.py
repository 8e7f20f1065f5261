"""The tools under test, and their command lines."""

from pathlib import Path

RUN_PASSES = "graphopt run-passes"
UPGRADE = "graphopt run-passes --opset 23"
FOR_RUNTIME = "graphopt run-passes --target onnxruntime"
INFER = "graphopt infer"
OPTIMIZER_PEERS = ("ort-basic", "onnxscript", "onnxslim", "onnxsim", "onnxoptimizer")
SHAPE_PEERS = ("onnx-infer", "ort-symbolic", "onnx-shape-inference")
PRECISION_PEERS = ("ort-int8", "ort-int4", "ort-float16")
PEERS = OPTIMIZER_PEERS + SHAPE_PEERS + PRECISION_PEERS
PRECISIONS = (
    f"{RUN_PASSES} --precision int8",
    f"{FOR_RUNTIME} --precision int4",
    f"{RUN_PASSES} --precision float16",
)


def command(tool: str, graphopt: Path, peers: Path, source: Path, target: Path) -> list[str | Path]:
    """`graphopt` is that program; `peers` is the folder of programs in the peers' environment."""
    match tool.split():
        case ["graphopt", *arguments]:
            return [graphopt, *arguments, source, "-o", target]
        case ["onnxsim" | "onnxslim"]:
            return [peers / tool, source, target]
        case ["onnx-shape-inference"]:
            return [peers / tool, source, "-o", target]
        case _:
            script = Path(__file__).with_name("peer.py")
            return [peers / "python", "-P", script, tool, source, target]
