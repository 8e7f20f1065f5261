"""What is proved, and what must not be. Each proof is held against a run in lockstep."""

from collections import Counter

import numpy as np
import pytest
from onnx import numpy_helper

from graphopt.api.extensions import extended
from graphopt.placement import weights
from tests.replica.support import FUNCTION, graphcore, parse, tensorrt
from tests.sharding.random_shardings import judge
from tests.sharding.support import Sharded

SUM = "com.microsoft.AllReduce"
RNG = np.random.default_rng(0)


def normal(*shape):
    return RNG.normal(size=shape).astype(np.float32)


def net(nodes, inputs="float[n, 4] x", functions="", opset=None, **data):
    model = parse(f"({inputs}) => (y) {{ {nodes} }} {functions}")
    model.opset_import[0].version = opset or model.opset_import[0].version
    model.graph.initializer.extend(
        numpy_helper.from_array(np.asarray(a), n) for n, a in data.items()
    )
    return model


def halves(array, axis=0):
    return np.split(array, 2, axis)


def gather(axis):
    return f"com.microsoft.AllGather<axis = {axis}, group_size = 2>"


def assert_proved(*models, **options):
    sharded = Sharded(*models, **options)
    assert sharded.fault is None and sharded.agrees()
    return sharded


def assert_wrong(reason, *models, **options):
    sharded = Sharded(*models, **options)
    assert reason in sharded.fault and not sharded.agrees()


def test_nothing_is_proved_that_differs_in_lockstep():
    tally = Counter((n, *judge(seed, n)) for seed in range(24) for n in (0, 1))
    assert tally[0, True, True] == 24 and tally[1, True, False] == 0
    assert tally[1, False, False] >= 8


UP, DOWN, BIAS = normal(4, 8), normal(8, 4), normal(4)
GEMMS = net("h = MatMul(x, u) y = Gemm<transB = 1, alpha = 2.0>(h, d, b)", u=UP, d=DOWN.T, b=BIAS)
PARTS = list(zip(halves(UP, 1), halves(DOWN), strict=True))


@pytest.mark.parametrize(
    ("ending", "biases"),
    [
        (f"p = Gemm<alpha = 2.0>(h, d) s = {SUM}(p) y = Add(b, s)", [BIAS, BIAS]),
        (f"p = Gemm<alpha = 2.0>(h, d, b) y = {SUM}(p)", [BIAS / 2, BIAS / 2]),
        (f"p = Gemm<alpha = 2.0>(h, d, b) y = {SUM}(p)", [BIAS * 0, BIAS]),
    ],
)
def test_a_bias_may_be_added_in_any_way_that_counts_it_once(ending, biases):
    pairs = zip(PARTS, biases, strict=True)
    assert_proved(GEMMS, *(net(f"h = MatMul(x, u) {ending}", u=u, d=d, b=b) for (u, d), b in pairs))


@pytest.mark.parametrize("inputs", [("h, d, b", "h, d"), ("h, d", "h, d, b")])
def test_only_one_rank_needs_the_node_that_adds_a_bias(inputs):
    text = f"h = MatMul(x, u) p = Gemm<alpha = 2.0>({{}}) y = {SUM}(p)"
    pairs = zip(PARTS, inputs, strict=True)
    assert_proved(GEMMS, *(net(text.format(given), u=u, d=d, b=BIAS) for (u, d), given in pairs))


MLP = "h = MatMul(x, u) a = Relu(h) {} = MatMul(a, d)"


@pytest.mark.parametrize("parts", [([0, 1, 2], [3, 4, 5, 6, 7]), ([7, 0, 2, 5], [1, 6, 4, 3])])
def test_hidden_units_may_be_dealt_out_unevenly_and_in_any_order(parts, monkeypatch):
    monkeypatch.setattr(weights, "_BLOCK_ELEMENTS", 8)
    ranks = (net(MLP.format("p") + f" y = {SUM}(p)", u=UP[:, p], d=DOWN[p]) for p in parts)
    assert_proved(net(MLP.format("y"), u=UP, d=DOWN), *ranks)


@pytest.mark.parametrize("at", [(0, 0), (3, 3)])
def test_one_changed_number_in_a_shard_is_found(at, monkeypatch):
    monkeypatch.setattr(weights, "_BLOCK_ELEMENTS", 8)
    downs = [part.copy() for part in halves(DOWN)]
    downs[1][at] += 1
    pairs = zip(halves(UP, 1), downs, strict=True)
    ranks = (net(MLP.format("p") + f" y = {SUM}(p)", u=u, d=d) for u, d in pairs)
    assert_wrong("`d` on rank 1 is no part", net(MLP.format("y"), u=UP, d=DOWN), *ranks)


def test_outputs_are_joined_in_the_order_of_the_ranks_or_as_the_user_says():
    whole, ranks = net("y = MatMul(x, u)", u=UP), [net("y = MatMul(x, u)", u=u) for u, _ in PARTS]
    assert assert_proved(whole, *ranks).placement("u") == (
        "shard",
        "u",
        ["columns 0:4", "columns 4:8"],
    )
    assert_wrong("joined in their order", whole, *ranks[::-1])
    assert_wrong("joined in their order", whole, ranks[0], ranks[0])
    assert_wrong("joined in their order", whole, *ranks, join=["y:0"])
    whole, *ranks = (net(MLP.format("y"), u=u, d=d) for u, d in [(UP, DOWN), *PARTS])
    assert_proved(whole, *ranks, join=["y:sum"])
    assert_wrong("never reduced", whole, *ranks)


def test_weights_may_be_gathered_computed_or_stored_transposed():
    whole = net("w = Cast<to = 1>(u) y = MatMul(x, w)", u=UP.astype(np.float16))
    parts = halves(UP.astype(np.float16).astype(np.float32).T)
    ranks = [net(f"t = {gather(0)}(u) w = Transpose(t) y = MatMul(x, w)", u=u) for u in parts]
    assert_proved(whole, *ranks)
    assert_wrong("joined in their order", whole, *ranks[::-1])


TABLE = normal(12, 4)
LOOKUP = """
    own = Sub(x, first) row = Clip(own, zero, last) here = Equal(own, row) e = Gather(t, row)
    mask = Unsqueeze(here, axis) {} y = com.microsoft.AllReduce(p)
"""


@pytest.mark.parametrize(
    "masking", ["f = Cast<to = 1>(mask) p = Mul(e, f)", "p = Where(mask, e, o)"]
)
def test_an_embedding_may_be_cut_by_vocabulary(masking):
    def ranks(*firsts, last=5):
        constants = {"zero": 0, "last": last, "axis": [-1], "o": np.float32(0)}
        pairs = zip(halves(TABLE), firsts, strict=True)
        text = LOOKUP.format(masking)
        return (net(text, "int64[n, m] x", t=t, first=first, **constants) for t, first in pairs)

    whole = net("y = Gather(t, x)", "int64[n, m] x", t=TABLE)
    assert "negative" in assert_proved(whole, *ranks(0, 6)).proof.assumptions[0]
    assert_wrong("aren't the original's", whole, *ranks(0, 5))
    assert_wrong("don't add up", whole, *ranks(0, 6, last=4))
    assert_wrong("outside", whole, *ranks(0, 6, last=6))


def test_a_mean_over_a_split_batch():
    whole = net("y = ReduceMean(x)")
    summed = f"m = ReduceMean(x) s = {SUM}(m) y = Mul(s, k)"
    assert_proved(whole, *[net(summed, k=np.float32(1 / 3))] * 3, split=["x:0"])
    assert_wrong("don't add up", whole, *[net(summed, k=np.float32(0.5))] * 3, split=["x:0"])


def test_groups_that_reduce_in_two_stages():
    def ranks(*groupings):
        first, second = (graphcore("AllReduce", grouping) for grouping in groupings)
        text = MLP.format("p") + f" q = {first}(p) y = {second}(q)"
        pairs = zip(np.split(UP, 4, 1), np.split(DOWN, 4), strict=True)
        return (net(text, u=u, d=d) for u, d in pairs)

    whole = net(MLP.format("y"), u=UP, d=DOWN)
    assert_proved(whole, *ranks([4, 1, 2], [4, 2, 2]))
    assert_wrong("don't add up", whole, *ranks([4, 1, 2], [4, 1, 2]))


def test_only_the_root_of_a_reduce_has_the_sum():
    def ranks(root):
        reduce = tensorrt("reduce", "sum", "root = 1", ranks=2)
        broadcast = tensorrt("broadcast", extra=f"root = {root}", ranks=2)
        text = MLP.format("p") + f" [sum] q = {reduce}(p) y = {broadcast}(q)"
        return (net(text, u=u, d=d) for u, d in PARTS)

    whole = net(MLP.format("y"), u=UP, d=DOWN)
    assert_proved(whole, *ranks(1))
    assert_wrong("sum: only its root", whole, *ranks(0))


def test_functions_and_branches():
    function = f"{FUNCTION} f (a, w) => (b) {{ p = MatMul(a, w) b = {SUM}(p) }}"
    branch = """ m = ReduceSum<keepdims = 0>(z) c = Cast<to = 9>(m)
        y = If(c) <then_branch = t () => (a) { a = OP(z) },
        else_branch = e () => (b) { b = Abs(z) }>"""

    def ranks(op):
        text = "h = MatMul(x, u) z = local.f(h, d)" + branch.replace("OP", op)
        return (net(text, functions=function, u=u, d=d) for u, d in PARTS)

    whole = net("h = MatMul(x, u) z = MatMul(h, d)" + branch.replace("OP", "Neg"), u=UP, d=DOWN)
    assert_proved(whole, *ranks("Neg"))
    assert_wrong("isn't the same If", whole, *ranks("Exp"))


def test_a_collective_that_overwrites_what_is_read_later_is_not_proved():
    text = "h = Neg(x) s = com.microsoft.NcclAllReduce(h) y = Sub({})"
    whole = net("h = Neg(x) y = Sub(h, x)")
    assert_wrong("overwrites `h`", whole, *[net(text.format("h, x"))] * 2)
    ranks = (net(MLP.format("p") + " y = com.microsoft.MegatronG(p)", u=u, d=d) for u, d in PARTS)
    assert_proved(net(MLP.format("y"), u=UP, d=DOWN), *ranks)


@pytest.mark.parametrize("node", ["custom.Op(x)", "RandomUniformLike(x)"])
def test_what_is_unknown_or_random_is_not_proved(node):
    assert "not proved" in Sharded(*[net(f"y = {node}")] * 3).fault


def test_sizes_that_depend_on_data_are_not_taken_for_equal():
    text = "p = {}(x) i = NonZero(p) y = Shape(i)"
    assert not Sharded(net(text.format("Abs")), *[net(text.format("Relu"))] * 2).proved
    assert_proved(*[net(text.format("Abs"))] * 3)


def test_a_dim_that_a_collective_cuts_is_taken_to_be_a_multiple():
    rank = net(f"p = {tensorrt('reduce_scatter', 'max', ranks=2)}(x) a = Abs(p) y = {gather(0)}(a)")
    assert assert_proved(net("y = Abs(x)"), rank, rank).proof.assumptions == [
        "n is a multiple of 2."
    ]


PROJECTED = "q = MatMul(x, a) k = MatMul(x, b) v = MatMul(x, c) "
LENGTHS = {"used": np.full(12, 11, np.int32), "total": np.int32(12)}
ATTENTIONS = [
    ("y = Attention<q_num_heads = {q}, kv_num_heads = {k}>(q, k, v)", 2),
    ("y = com.microsoft.MultiHeadAttention<num_heads = {q}>(q, k, v)", 4),
    (
        "y, pk, pv = com.microsoft.GroupQueryAttention<num_heads = {q}, kv_num_heads = {k}>"
        "(q, k, v, , , used, total)",
        2,
    ),
]


@pytest.mark.parametrize(("node", "groups"), ATTENTIONS)
def test_fused_attention_is_cut_by_heads(node, groups):
    data = [normal(4, 8 * heads) / 4 for heads in (4, groups, groups)]

    def model(parts, heads):
        text = PROJECTED + node.format(q=heads, k=groups * heads // 4)
        return net(
            text, "float[12, 12, 4] x", opset=23, **dict(zip("abc", parts, strict=True)), **LENGTHS
        )

    parts = list(zip(*(halves(each, 1) for each in data), strict=True))
    assert_proved(model(data, 4), *(model(own, 2) for own in parts))
    assert_wrong("heads is", model(data, 4), *(model(own, 4) for own in parts))


@pytest.mark.parametrize(("groups", "shape"), [(1, (4, 4, 3, 3)), (2, (4, 2, 3, 3))])
def test_a_convolution_is_cut_by_channels(groups, shape):
    kernel = normal(*shape)
    text = "c = Conv<group = {}>(x, w, b) y = GlobalMaxPool(c)"
    pairs = zip(halves(kernel), halves(BIAS), strict=True)
    ranks = [net(text.format(1), f"float[n, {shape[1]}, 5, 5] x", w=w, b=b) for w, b in pairs]
    assert_proved(net(text.format(groups), "float[n, 4, 5, 5] x", w=kernel, b=BIAS), *ranks)


@pytest.mark.parametrize("cut", [0, 1])
def test_quantized_weights(cut):
    packed, scales = RNG.integers(0, 256, (4, 2, 8), np.uint8), normal(4, 2)
    text = "{} = com.microsoft.MatMulNBits<K = {}, N = {}, bits = 4, block_size = 16>(x, w, s)"
    own = text.format("p", 16, 4) + f" y = {SUM}(p)" if cut else text.format("y", 32, 2)
    pairs = zip(halves(packed, cut), halves(scales, cut), strict=True)
    ranks = [net(own, f"float[n, {32 >> cut}] x", w=w, s=s) for w, s in pairs]
    whole = net(text.format("y", 32, 4), "float[n, 32] x", w=packed, s=scales)
    assert_proved(whole, *ranks)
    assert not Sharded(whole, *ranks[::-1]).proved


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize(
    "node",
    [
        "Pad(x, pads)",
        "CumSum(x, one)",
        "Concat<axis = 1>(x, x)",
        "LpNormalization(x)",
        "LogSoftmax(x)",
        "ReduceL2(x, ones)",
        "ArgMax<axis = 1, keepdims = 0>(x)",
        'Einsum<equation = "ab,bc->ca">(x, w)',
        "QuantizeLinear(x, scales)",
        "Trilu(x)",
    ],
)
def test_an_operator_is_proved_only_along_axes_that_it_keeps_apart(node, axis):
    data = {"pads": [0, 1, 0, 0], "one": 1, "ones": [1], "w": DOWN[:4], "scales": BIAS**2}
    whole = net(f"y = {node}", "float[n, m] x", **data)
    sharded = Sharded(whole, whole, whole, split=[f"x:{axis}"])
    expected = axis == 0 and not node.startswith(("Trilu", "Quantize", "Einsum"))
    assert not sharded.proved or sharded.agrees(sharded.feed(4))
    assert sharded.proved >= expected and sharded.proved <= (axis == 0)


def test_a_declared_collective_need_not_say_how_many_take_part(tmp_path):
    path = tmp_path / "ops.toml"
    path.write_text('[operators."custom::Join"]\ncollective = { kind = "all_gather", axis = 1 }')
    ending = "t = Transpose(h) y = Relu(t)"
    ranks = [net(f"p = MatMul(x, u) h = custom.Join(p) {ending}", u=u) for u, _ in PARTS]
    with extended([path]):
        assert_proved(net(f"h = MatMul(x, u) {ending}", u=UP), *ranks)
