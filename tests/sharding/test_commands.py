"""`verify`, `explain` and `run-passes --verify` on ranks."""

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from sample_models.make_tensor_parallel import block, without
from tests.commands import as_json, graphopt
from tests.replica.support import DATA, SAMPLES, parse

WHOLE, RANKS = SAMPLES / "block.onnx", [SAMPLES / f"block_rank{r}.onnx" for r in range(2)]


def saved(folder, *models):
    paths = [folder / f"model{number}.onnx" for number in range(len(models))]
    for model, path in zip(models, paths, strict=True):
        onnx.save(parse(model), path)
    return paths


@pytest.mark.parametrize(
    "files",
    [
        [DATA / "swiglu.onnx", *(DATA / f"swiglu_tp2_rank{r}.onnx" for r in range(2))],
        [DATA / "attn.onnx", DATA / "attn_cp2.onnx"],
        [WHOLE, *RANKS],
    ],
    ids=["tensor parallel", "context parallel", "sample"],
)
def test_right_ranks_are_proved_and_pass(files):
    report = as_json("verify", *files).json
    assert (report["exit_code"], report["findings"]) == (0, [])
    assert report["placements"]["proved"] and report["verification"]["outcome"] == "passed"


def named(items, name):
    return next(item for item in items if item.name == name)


def insert_after(model, name, op, *others, **attributes):
    """A node called 'planted', which takes over the named node's result."""
    node = named(model.graph.node, name)
    result, node.output[0] = node.output[0], f"{node.output[0]}_0"
    domain = "com.microsoft" if op.startswith("All") else ""
    new = helper.make_node(op, [node.output[0], *others], [result], "planted", None, domain)
    new.attribute.extend(helper.make_attribute(*pair) for pair in attributes.items())
    model.graph.node.insert([*model.graph.node].index(node) + 1, new)


def swapped(model, rank):
    named(model.graph.initializer, "down_weight").CopyFrom(
        named(block(1 - rank).graph.initializer, "down_weight")
    )


def one_shard_of_a_weight(model, rank):
    named(model.graph.initializer, "k_weight").CopyFrom(
        named(block(0).graph.initializer, "k_weight")
    )


def max_for_sum(model, rank):
    settings = {"collective_operation": "all_reduce", "reduce_op": "max", "nb_rank": 2}
    new = helper.make_node("DistCollective", ["projected"], ["reduced"], "o_reduce", **settings)
    named(model.graph.node, "o_reduce").CopyFrom(new)


def bias_before_the_sum(model, rank):
    insert_after(without(model, "o_shift"), "o_proj", "Add", "o_bias")


def gathered_along(axis):
    def plant(model, rank):
        insert_after(
            without(model, "down_reduce"), "activate", "AllGather", axis=axis, group_size=2
        )
        whole = named(block(0, 1).graph.initializer, "down_weight")
        named(model.graph.initializer, "down_weight").CopyFrom(whole)

    return plant


PLANTED = [
    (
        swapped,
        "down_proj",
        "`down_weight` holds rows 16:32 on rank 0, but `up_weight` columns 0:16",
    ),
    (one_shard_of_a_weight, "score", "`k_weight` holds columns 0:8 on rank 1, but `q_weight`"),
    (lambda m, r: m.CopyFrom(block(0)), "o_reduce", "0:8 is counted 2 times"),
    (lambda m, r: without(m, "o_reduce"), "o_proj", "never reduced"),
    (lambda m, r: without(m, "down_reduce"), "down_proj", "never reduced"),
    (lambda m, r: insert_after(m, "o_reduce", "AllReduce"), "planted", "2 times the original's"),
    (max_for_sum, "o_reduce", "the max of the partial sums of o_proj"),
    (bias_before_the_sum, "planted", "counted 2 times"),
    (gathered_along(1), "planted", "joins along axis 1, but the parts are cut along axis 2"),
]


@pytest.mark.parametrize(("plant", "node", "reason"), PLANTED)
def test_a_planted_fault_is_named(tmp_path, plant, node, reason):
    models = [block(rank) for rank in range(2)]
    for rank, model in enumerate(models):
        plant(model, rank)
    outcome = as_json("verify", WHOLE, *saved(tmp_path, *models), "--static")
    (finding,) = outcome.json["findings"]
    assert (outcome.code, finding["code"], finding["node"]) == (4, "placement-lost", node)
    assert reason in finding["message"]


def test_a_gather_along_the_right_axis_is_proved(tmp_path):
    models = [block(rank) for rank in range(2)]
    for rank, model in enumerate(models):
        gathered_along(2)(model, rank)
    assert graphopt("verify", WHOLE, *saved(tmp_path, *models), "--static").code == 0


def test_a_norm_over_a_shard_differs_and_is_named(tmp_path):
    text = "(float[n, 2] x) => (y) {{ h = MatMul(x, w) [norm] {} = LayerNormalization(h, g) {} }}"
    gather = "y = com.microsoft.AllGather<axis = 1, group_size = 2>(part)"
    models = [parse(text.format("y", "")), *(parse(text.format("part", gather)) for _ in "01")]
    weights = {"w": np.arange(12, dtype="f").reshape(2, 6) ** 2, "g": np.ones(6, "f")}
    for model, part in zip(models, (slice(6), slice(3), slice(3, 6)), strict=True):
        model.graph.initializer.extend(
            numpy_helper.from_array(a[..., part], n) for n, a in weights.items()
        )
    outcome = as_json("verify", *saved(tmp_path, *models))
    assert (outcome.code, outcome.codes) == (4, ["placement-lost", "verification-failed"])
    finding = outcome.json["findings"][0]
    assert finding["node"] == "norm" and "needs that axis whole" in finding["message"]


def test_a_hang_is_a_finding(tmp_path):
    outcome = as_json("verify", WHOLE, *saved(tmp_path, block(0), without(block(1), "down_reduce")))
    assert (outcome.code, outcome.codes) == (4, ["collective-hang"])
    assert outcome.json["findings"][0]["node"] == "down_reduce"


def test_what_no_rule_follows_passes_only_by_running(tmp_path):
    rank = "(float[n] x) => (y) { h = Neg(x) y = Abs(h) }"
    files = saved(tmp_path, "(float[n] x) => (y) { y = Abs(x) }", rank)
    ran = as_json("verify", *files, "--replicas", 2, "--split", "x:0")
    assert (ran.code, ran.codes, ran.json["placements"]["proved"]) == (0, ["not-proved"], False)
    assert as_json("verify", *files, "--replicas", 2, "--static").code == 4


def test_a_model_too_large_to_run_is_judged_by_placements(monkeypatch):
    monkeypatch.setattr("graphopt.lockstep.running.memory_limit", lambda: 100)
    outcome = as_json("verify", WHOLE, *RANKS)
    assert (outcome.code, outcome.json["verification"]) == (0, None)
    assert "nothing was run" in outcome.json["findings"][0]["message"]
    assert graphopt("verify", WHOLE, RANKS[0], RANKS[0]).code == 4


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ([RANKS[0]], "--replicas N"),
        ([*RANKS, "--replicas", 3], "contradicts"),
        ([*RANKS, "--split", "x"], "NAME:AXIS"),
        ([*RANKS, "--split", "z:0"], "unknown input"),
        ([*RANKS, "--split", "x:5"], "x is [batch, sequence, 16]"),
        ([*RANKS, "--split", "x:2"], "take all of axis 2"),
        ([*RANKS, "--split", "x:0:0,2"], "a part for each"),
        ([*RANKS, "--join", "y:mean"], "NAME:sum"),
        ([RANKS[0], "--replicas", 5000], "at most 1,024"),
    ],
)
def test_options_that_do_not_fit(options, cause):
    outcome = graphopt("verify", WHOLE, *options)
    assert outcome.code == 2 and cause in outcome.err


def test_placements_are_shown(tmp_path):
    explained = graphopt("explain", RANKS[0], "up", "--rank", RANKS[1], "--original", WHOLE).out
    assert "a shard of up" in explained and "rank 1: 16:32 of axis 2" in explained
    variables = as_json("verify", WHOLE, *RANKS, "--static").json["placements"]["variables"]
    found = {each["name"]: (each["kind"], each["parts"]) for each in variables}
    assert found["o_weight"] == ("shard", ["rows 0:8", "rows 8:16"])
    assert (found["down"][0], found["y"]) == ("partial", ("copy", []))
    graphopt("verify", WHOLE, *RANKS, "--static", "--report", tmp_path / "page.html")
    assert "a partial sum of down" in (tmp_path / "page.html").read_text()


def test_optimized_ranks_are_verified_in_lockstep(tmp_path):
    report = as_json("run-passes", *RANKS, "-o", tmp_path, "--verify").json
    outputs = {each["name"]: each["outcome"] for each in report["verification"]["outputs"]}
    assert outputs == {"y": "same", "y on rank 1": "same"}


def test_ranks_get_different_data_when_held_against_ranks(tmp_path):
    summed = "(float[4] x) => (y) { y = com.microsoft.AllReduce(x) }"
    files = saved(tmp_path, summed, "(float[4] x) => (y) { y = Add(x, x) }")
    assert graphopt("verify", *files, "--replicas", 2).code == 4
    out = tmp_path / "out.onnx"
    declared = ("--replicas", 2, "--equal", "x")
    assert graphopt("run-passes", files[0], "-o", out, "--verify", *declared).code == 0
    assert [node.op_type for node in onnx.load(out).graph.node] == ["Mul"]
