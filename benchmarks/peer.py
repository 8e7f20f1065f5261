"""Run a peer that has no command of its own: python -P peer.py NAME INPUT OUTPUT.

Each runs with its default settings and imports only its own package, so that whole-process
figures are fair.
"""

import sys


def run(name: str, source: str, target: str) -> None:
    match name:
        case "onnxscript":
            import onnx_ir
            import onnxscript.optimizer

            optimized = onnxscript.optimizer.optimize(onnx_ir.load(source))
            onnx_ir.save(optimized, target, external_data="model.data")
        case "onnxoptimizer":
            import onnx
            import onnxoptimizer

            onnx.save(onnxoptimizer.optimize(onnx.load(source)), target)
        case "ort-basic":
            import onnxruntime as ort

            options = ort.SessionOptions()
            options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_BASIC
            options.optimized_model_filepath = target
            options.add_session_config_entry(
                "session.optimized_model_external_initializers_file_name", "model.data"
            )
            ort.InferenceSession(source, options, providers=["CPUExecutionProvider"])
        case "ort-int8":
            from onnxruntime.quantization import quantize_dynamic

            quantize_dynamic(source, target, op_types_to_quantize=["MatMul", "Gather"])
        case "ort-int4":
            import onnx
            from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

            quantizer = MatMulNBitsQuantizer(
                onnx.load(source), block_size=32, is_symmetric=True, accuracy_level=4
            )
            quantizer.process()
            quantizer.model.save_model_to_file(target)
        case "ort-float16":
            import onnx
            from onnxruntime.transformers.float16 import convert_float_to_float16

            onnx.save(convert_float_to_float16(onnx.load(source), keep_io_types=True), target)
        case "onnx-infer":
            import onnx

            onnx.shape_inference.infer_shapes_path(source, target, data_prop=True)
        case "ort-symbolic":
            import onnx
            from onnxruntime.tools.symbolic_shape_infer import SymbolicShapeInference

            annotated = SymbolicShapeInference.infer_shapes(onnx.load(source), auto_merge=True)
            onnx.save(annotated, target)
        case _:
            sys.exit(f"unknown peer: {name}")


if __name__ == "__main__":
    run(*sys.argv[1:])
