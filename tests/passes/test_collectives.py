import pytest
from onnx import helper

from tests.replica.support import operators, optimized, parse, tensorrt

SUM, GATHER = tensorrt("all_reduce", "sum"), "com.microsoft.AllGather"


def localized(nodes, dtype="float", opset=18, replicas=4):
    proto = parse(f"({dtype}[2, 2] e) => ({dtype}[?, ?] y) {{ {nodes} }}")
    proto.opset_import[0].CopyFrom(helper.make_opsetid("", opset))
    (result,) = optimized(proto, passes=["simplify-collectives"], replicas=replicas, equal="e")
    return operators(result) != operators(proto)


@pytest.mark.parametrize(
    ("nodes", "fits", "differs"),
    [
        (f"y = {SUM}(e)", {}, {"dtype": "bfloat16"}),
        (f"y = {tensorrt('all_reduce', 'avg')}(e)", {}, {"dtype": "int32"}),
        (
            "y = ai.graphcore.ReplicatedAllReduce<__collectiveOperator=5>(e)",
            {"dtype": "bool"},
            {"dtype": "int32"},
        ),
        ("y = com.microsoft.AllReduce(e)", {"dtype": "float16"}, {"replicas": 2049}),
        ("y = com.microsoft.AllReduce(e)", {}, {"opset": 6}),
        (f"y = {GATHER}<axis=-1, group_size=4>(e)", {}, {"opset": 10}),
        (f"y = {GATHER}<axis=0, group_size=1>(e)", {"replicas": 1}, {"replicas": 4}),
        (f"y = {tensorrt('all_gather', ranks=0)}(e)", {}, {"replicas": None}),
    ],
)
def test_a_collective_stays_where_no_local_node_does_the_same(nodes, fits, differs):
    assert localized(nodes, **fits)
    assert not localized(nodes, **fits | differs)


@pytest.mark.parametrize(
    "nodes",
    [
        "y, z = com.microsoft.AllReduce(e, e)",
        "y = com.microsoft.NcclAllReduce(e, e)",
        f"y = {GATHER}<group_size=4>(e)",
    ],
)
def test_an_unclear_collective_stays(nodes):
    assert not localized(nodes)
