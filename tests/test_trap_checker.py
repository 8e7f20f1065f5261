"""The trap checker accepts a faithful rewrite and catches each kind of wrong one."""

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper

from tests.traps import TRAPS, check_trap

BY_NAME = {path.stem: path for path in TRAPS}


def test_the_traps_are_found():
    assert len(TRAPS) >= 75


@pytest.mark.parametrize("path", TRAPS, ids=lambda path: path.stem)
def test_an_unchanged_model_passes(path):
    check_trap(path, lambda model: model)


def subtract_instead(graph):
    graph.node[1].op_type = "Sub"


def drop_producer(graph):
    del graph.node[0]


def swap_outputs(graph):
    graph.output.reverse()


def fold_expand(graph):
    del graph.node[0]
    graph.initializer.append(numpy_helper.from_array(np.full((1024, 512), 1.5, np.float32), "e"))


def merge_twins(graph):
    graph.node[1].CopyFrom(helper.make_node("Identity", ["a"], ["b"]))


def shorten_output(graph):
    graph.node[-1].output[0] = "sum"
    graph.node.append(helper.make_node("ReduceMax", ["sum"], ["y"]))
    graph.output[0].CopyFrom(helper.make_tensor_value_info("y", TensorProto.FLOAT, [1]))


def freeze_dynamic_dims(graph):
    for output in graph.output:
        for dim in output.type.tensor_type.shape.dim:
            if not dim.HasField("dim_value"):
                dim.dim_value = 99


@pytest.mark.parametrize(
    ("trap", "damage", "complaint"),
    [
        ("growth_expand_tile", subtract_instead, "y element 0 is"),
        ("growth_expand_tile", drop_producer, "invalid model"),
        ("growth_expand_tile", swap_outputs, "interface is"),
        ("growth_expand_tile", fold_expand, "grew by"),
        ("random_twins", merge_twins, "1 RandomNormal nodes left"),
        ("random_twins", shorten_output, "y has shape"),
        ("reshape_to_other_input_shape", freeze_dynamic_dims, "is declared"),
    ],
)
def test_a_wrong_rewrite_is_caught_even_in_place(trap, damage, complaint):
    def rewrite(model):
        damage(model.graph)
        return model

    with pytest.raises(AssertionError, match=complaint):
        check_trap(BY_NAME[trap], rewrite)


def test_lost_metadata_is_caught():
    def rewrite(model):
        model.ClearField("doc_string")
        return model

    with pytest.raises(AssertionError, match="metadata lost: doc_string"):
        check_trap(BY_NAME["interface_metadata"], rewrite)
