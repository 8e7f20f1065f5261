"""Recognizing the groups of DequantizeLinear, operator and QuantizeLinear that runtimes fuse."""

from __future__ import annotations

from graphopt.ir import Node


def reads_dequantized(node: Node) -> bool:
    producers = (value.producer for value in node.inputs)
    return any(each is not None and each.op_type == "DequantizeLinear" for each in producers)


def in_quantized_group(node: Node) -> bool:
    if not reads_dequantized(node):
        return False
    users = (value.sole_user for value in node.outputs)
    return any(user is not None and user.op_type == "QuantizeLinear" for user in users)
