"""Write the sample models next to this file. Needs benchmarks/requirements-export.txt."""

import re
from pathlib import Path

import networks
import numpy as np
import onnx
import onnx.parser
import onnxruntime
import torch

FOLDER = Path(__file__).parent
Axes = dict[str, dict[int, str]]

CONTROL_FLOW = """
<ir_version: 8, opset_import: ["" : 17]>
control_flow (float[batch, 8] x, int64 steps)
    => (float[batch, 8] y, float[trips, batch, 8] history)
{
    [always] always = Constant<value = bool {1}>()
    [loop] y, history = Loop(steps, always, x) <body = step (
        int64 index, bool running, float[batch, 8] state
    ) => (bool proceed, float[batch, 8] next, float[batch, 8] snapshot) {
        [project] projected = MatMul(state, weight)
        [shift] hidden = Add(projected, bias)
        [measure] energy = ReduceL2<keepdims = 0>(hidden)
        [limit] limit = Constant<value = float {2}>()
        [compare] too_large = Greater(energy, limit)
        [branch] next = If(too_large) <
            then_branch = shrink () => (float[batch, 8] scaled) {
                [rescale] scaled = Div(hidden, energy)
            },
            else_branch = keep () => (float[batch, 8] squashed) {
                [copy] copied = Identity(hidden)
                [squash] squashed = Tanh(copied)
            }
        >
        [floor] floor = Constant<value = float {0.01}>()
        [go_on] proceed = Greater(energy, floor)
        [record] snapshot = Identity(next)
    }>
}
"""

DETECTOR = """
<ir_version: 8, opset_import: ["" : 17]>
detector (float[anchors, 16] features) => (float[detections, 4] boxes, float[detections] scores)
<
    float threshold = {0.5}, float overlap = {0.45}, int64 box_column = {2},
    int64[1] most = {100}, int64[1] axis0 = {0}, int64[2] axes01 = {0, 1}
>
{
    [box_head] all_boxes = MatMul(features, box_weight)
    [score_head] logits = MatMul(features, score_weight)
    [sigmoid] all_scores = Sigmoid(logits)
    [compare] confident = Greater(all_scores, threshold)
    [nonzero] found = NonZero(confident)
    [squeeze] candidates = Squeeze(found, axis0)
    [pick_boxes] candidate_boxes = Gather(all_boxes, candidates)
    [pick_scores] candidate_scores = Gather(all_scores, candidates)
    [batch_boxes] nms_boxes = Unsqueeze(candidate_boxes, axis0)
    [batch_scores] nms_scores = Unsqueeze(candidate_scores, axes01)
    [nms] selected = NonMaxSuppression<center_point_box = 1>(nms_boxes, nms_scores, most, overlap)
    [column] kept = Gather<axis = 1>(selected, box_column)
    [keep_boxes] boxes = Gather(candidate_boxes, kept)
    [keep_scores] scores = Gather(candidate_scores, kept)
}
"""

BROKEN = """
<ir_version: 8, opset_import: ["" : 17]>
broken (float[batch, 16] x, float[1, 4, 16, 16] image, int64[batch, 16] counts)
    => (float[batch, 8] probabilities, float[1, 700] embedding, float[batch, 16] weighted)
<int64[2] flat_shape = {1, 700}>
{
    [fc1] projected = MatMul(x, fc1_weight)
    [relu] hidden = Relu(projected)
    [fc2] logits = MatMul(hidden, fc2_weight)
    [softmax] probabilities = Softmax(logits)

    [activate] features = Relu(image)
    [flatten] flat = Reshape(features, flat_shape)
    [squash] embedding = Tanh(flat)

    [weigh] product = Mul(x, counts)
    [gate] weighted = Sigmoid(product)
}
"""

CUSTOM_OP = """
<ir_version: 8, opset_import: ["" : 17, "com.example" : 1]>
custom_op (float[batch, 16] x) => (float[batch, 8] y)
{
    [fc1] projected = MatMul(x, fc1_weight)
    [fc1_add] hidden = Add(projected, fc1_bias)
    [activation] activated = com.example.FancyActivation<alpha = 0.5>(hidden)
    [copy] copied = Identity(activated)
    [fc2] logits = MatMul(copied, fc2_weight)
    [softmax] y = Softmax(logits)
}
"""


def write(text: str, **weights: tuple[int, ...]) -> None:
    """Save a model given as ONNX text, with random weights of the given shapes."""
    model = onnx.parser.parse_model(text)
    rng = np.random.default_rng(0)
    for name, shape in weights.items():
        values = rng.normal(0, 0.3, shape).astype(np.float32)
        model.graph.initializer.append(onnx.numpy_helper.from_array(values, name))
    onnx.save(model, FOLDER / f"{model.graph.name}.onnx")


def randomized(network: torch.nn.Module) -> torch.nn.Module:
    """Normalizations start as the identity, which would hide a wrongly fused one."""
    for tensor in network.state_dict().values():
        if tensor.is_floating_point() and tensor.unique().numel() == 1:
            tensor += 0.4 * torch.rand_like(tensor) - 0.2
    return network.eval()


def check(path: Path, network: torch.nn.Module, inputs: Axes, example: list[torch.Tensor]) -> None:
    """Compare with PyTorch at twice the traced sizes, which catches a frozen dim."""
    feed = {
        name: tensor.repeat([2 if axis in axes else 1 for axis in range(tensor.ndim)])
        for (name, axes), tensor in zip(inputs.items(), example, strict=True)
    }
    expected = network(*feed.values())
    actual = onnxruntime.InferenceSession(path).run(None, {k: v.numpy() for k, v in feed.items()})
    expected = expected if isinstance(expected, tuple) else (expected,)
    for got, want in zip(actual, expected, strict=True):
        np.testing.assert_allclose(got, want.numpy(), atol=1e-4, strict=True)


def export_torchscript(
    name: str,
    network: torch.nn.Module,
    example: list[torch.Tensor],
    inputs: Axes,
    outputs: Axes,
    *,
    opset: int = 17,
    fold: bool = True,
) -> None:
    path = FOLDER / f"{name}.onnx"
    torch.onnx.export(
        randomized(network),
        tuple(example),
        path,
        dynamo=False,
        opset_version=opset,
        do_constant_folding=fold,
        input_names=list(inputs),
        output_names=list(outputs),
        dynamic_axes=inputs | outputs,
    )
    check(path, network, inputs, example)


def export_decoder() -> None:
    path = FOLDER / "decoder.onnx"
    network = randomized(networks.Decoder())
    cache = torch.randn(2, 3, networks.KV_HEADS, 7, networks.HEAD_SIZE)
    example = [torch.randint(networks.VOCABULARY, (3, 5)), cache[0].clone(), cache[1].clone()]
    past = {0: "batch", 2: "past"}
    inputs = {"input_ids": {0: "batch", 1: "sequence"}, "past_key": past, "past_value": past}
    model = torch.onnx.export(
        network,
        tuple(example),
        dynamo=True,
        optimize=False,
        verbose=False,
        input_names=list(inputs),
        output_names=["logits", "present_key", "present_value"],
        dynamic_shapes=tuple(inputs.values()),
    ).model_proto
    # Stack traces hold absolute paths, which would differ on every machine.
    root = re.compile(r'(?<=File ")[^"]*/(?:site-packages/|(?=sample_models/))')
    for node in model.graph.node:
        props = {entry.key: root.sub("", entry.value) for entry in node.metadata_props}
        props.pop("pkg.torch.onnx.fx_node", None)  # Bulky, and names no source line.
        onnx.helper.set_metadata_props(node, props)
    onnx.save(model, path)
    check(path, network, inputs, example)


@torch.no_grad()
def main() -> None:
    torch.manual_seed(0)
    text = {0: "batch", 1: "sequence"}
    image = {0: "batch", 2: "height", 3: "width"}
    ids = torch.randint(networks.VOCABULARY, (2, 7))
    pixels = torch.randn(2, 3, 64, 96)

    export_torchscript(
        "transformer",
        networks.Encoder(),
        [ids, (ids > 20).long()],
        {"input_ids": text, "attention_mask": text},
        {"last_hidden_state": text},
        opset=14,
    )
    # The exporter's folding would merge each BatchNormalization into its Conv.
    logits = {"logits": {0: "batch"}}
    export_torchscript("cnn", networks.Classifier(), [pixels], {"image": image}, logits, fold=False)
    export_torchscript("unet", networks.UNet(), [pixels], {"image": image}, {"mask": image})
    export_decoder()

    write(CONTROL_FLOW, weight=(8, 8), bias=(8,))
    write(DETECTOR, box_weight=(16, 4), score_weight=(16,))
    write(BROKEN, fc1_weight=(16, 48), fc2_weight=(32, 8))
    write(CUSTOM_OP, fc1_weight=(16, 32), fc1_bias=(32,), fc2_weight=(32, 8))


if __name__ == "__main__":
    main()
