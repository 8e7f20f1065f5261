"""Random networks, each with a random way to shard it, and blind faults to plant in its ranks.

python -m tests.sharding.random_shardings COUNT [FIRST_SEED]
"""

import random
import sys
from collections import Counter

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from graphopt.findings import GraphoptError
from graphopt.placement import InterfaceError
from tests.sharding.support import Sharded

SIZE, HEAD = 12, 2  # Of each axis of the activations, and of a head.
WHOLE, PARTIAL = "whole", "partial"  # Otherwise, the state is the axis that is cut.


class File:
    """The original, whose `part` is None, or one rank."""

    def __init__(self, part, group):
        self.part, self.group = part, group
        self.nodes, self.weights, self.top = [], [], "x"

    def add(self, op, *inputs, **attributes):
        names = [each if isinstance(each, str) else self.constant(each) for each in inputs]
        domain, _, op = op.rpartition(".")
        self.top = f"{'v' if self.part is None else 'r'}{len(self.nodes)}"
        self.nodes.append(helper.make_node(op, names, [self.top], domain=domain, **attributes))
        return self.top

    def constant(self, data):
        self.weights.append(numpy_helper.from_array(np.asarray(data), f"w{len(self.weights)}"))
        return self.weights[-1].name

    def model(self, shape):
        x = helper.make_tensor_value_info("x", TensorProto.FLOAT, shape)
        y = helper.make_tensor_value_info(self.top, TensorProto.FLOAT, None)
        opsets = [helper.make_opsetid("", 18), helper.make_opsetid("com.microsoft", 1)]
        graph = helper.make_graph(self.nodes, "g", [x], [y], self.weights)
        return helper.make_model(graph, opset_imports=opsets, ir_version=10)


class RandomSharding:
    """Activations are [batch, tokens, hidden]. With two groups, each has half of the batch."""

    def __init__(self, seed):
        self.random, self.rng = random.Random(seed), np.random.default_rng(seed)
        self.parts, self.groups = self.random.choice([(2, 1), (2, 1), (3, 1), (2, 2)])
        self.count = self.parts * self.groups
        self.whole = File(None, None)
        self.ranks = [
            File(r % self.parts, [*range(r - r % self.parts, r - r % self.parts + self.parts)])
            for r in range(self.count)
        ]
        self.files = [self.whole, *self.ranks]
        self.named = self.random.random() < 0.4  # Whether the batch and the tokens are symbolic.
        self.state = self.random.choice([WHOLE, WHOLE, 1] + [0] * (self.groups == 1))
        cut = {0: self.groups} | ({} if self.state == WHOLE else {self.state: self.parts})
        shape = ["batch", "tokens", SIZE] if self.named else [SIZE] * 3
        own = [size if self.named else size // cut.get(i, 1) for i, size in enumerate(shape)]
        self.split = tuple(self._split(axis, n) for axis, n in cut.items() if n > 1)
        layers = [self.linear, self.linear, self.activation, self.norm, self.attention, self.centre]
        for _ in range(self.random.randint(2, 5)):
            self.random.choice(layers)()
        self.move_to(WHOLE, 1, 2)
        self.original = self.whole.model(shape)
        self.models = [rank.model(own) for rank in self.ranks]

    def _split(self, axis, count):
        by_group = axis == 0 and self.groups > 1
        parts = (r // self.parts if by_group else r % count for r in range(self.count))
        return f"x:{axis}:{','.join(map(str, parts))}"

    def weight(self, *shape):
        if len(shape) == 1 and self.random.random() < 0.2:  # Its bytes don't show where it lies.
            return np.full(shape, self.random.choice([0, 1]), np.float32)
        return self.rng.normal(0, 0.5, shape).astype(np.float32)

    def part(self, file, data, axis):
        return data if file.part is None else np.split(data, self.parts, axis)[file.part]

    # Collectives

    def exchange(self, rank, kind, reduction="none", axis=0):
        ours = {"all_reduce": "AllReduce", "all_gather": "AllGather", "all_to_all": "AllToAll"}
        if self.vendor and kind in ours and reduction in ("none", "sum"):
            settings = {} if kind == "all_reduce" else {"group_size": self.parts}
            settings |= {"axis": axis} if kind == "all_gather" else {}
            return rank.add(f"com.microsoft.{ours[kind]}", rank.top, **settings)
        order = [axis, *(i for i in range(3) if i != axis)]
        if axis:
            rank.add("Transpose", rank.top, perm=order)
        settings = {"collective_operation": kind, "reduce_op": reduction, "nb_rank": self.parts}
        rank.add("DistCollective", rank.top, groups=rank.group, **settings)
        return (
            rank.add("Transpose", rank.top, perm=np.argsort(order).tolist()) if axis else rank.top
        )

    def move_to(self, *states):
        """Bring the ranks into one of these states."""
        if self.state in states and self.random.random() < 0.7:
            return
        target = self.random.choice([s for s in states if s != PARTIAL])
        self.vendor = self.groups == 1 and self.random.random() < 0.5
        by_slice = not self.named and self.random.random() < 0.5
        for rank in self.ranks if target != self.state else ():
            if self.state == PARTIAL:
                kind = "all_reduce" if target == WHOLE else "reduce_scatter"
                self.exchange(rank, kind, "sum", 0 if target == WHOLE else target)
            elif {self.state, target} == {1, 2} and by_slice:
                self._all_to_all(rank, target)
            else:
                if self.state != WHOLE:
                    self.exchange(rank, "all_gather", axis=self.state)
                if target != WHOLE and by_slice:
                    length = SIZE // self.parts // (self.groups if target == 0 else 1)
                    rank.add(
                        "Slice",
                        rank.top,
                        [rank.part * length],
                        [(rank.part + 1) * length],
                        [target],
                    )
                elif target != WHOLE:
                    self.exchange(rank, "reduce_scatter", "max", target)
        self.state = target

    def _all_to_all(self, rank, target):
        n, share = self.parts, SIZE // self.parts
        pieces = [-1, share, n, share] if target == 2 else [-1, n, share, share]
        rank.add("Reshape", rank.top, pieces)
        rank.add("Transpose", rank.top, perm=[2, 0, 1, 3] if target == 2 else [1, 0, 2, 3])
        self.exchange(rank, "all_to_all")
        rank.add("Transpose", rank.top, perm=[1, 0, 2, 3] if target == 2 else [1, 2, 0, 3])
        rank.add("Reshape", rank.top, [-1, SIZE, share] if target == 2 else [-1, share, SIZE])

    # Layers

    def linear(self):
        self.move_to(WHOLE, 0, 1, 2, 2, PARTIAL)
        weight, bias = self.weight(SIZE, SIZE), self.weight(SIZE)
        cut = 0 if self.state == 2 else 1 if self.state == WHOLE else None
        turned = self.random.random() < 0.3
        for file in self.files:
            own = weight if cut is None else self.part(file, weight, cut)
            x = file.top
            file.add("MatMul", x, file.add("Transpose", own.T) if turned and file.group else own)
        self.state = {0: PARTIAL, 1: 2, None: self.state}[cut]
        shares = self.random.choice([None, [1 / self.parts] * 3, [1, 0, 0]])
        if self.state == PARTIAL and shares is None:
            self.move_to(WHOLE, 1, 2)
        for file in self.files:
            own = self.part(file, bias, 0) if self.state == 2 else bias
            shared = self.state == PARTIAL and file.group
            file.add("Add", file.top, own * np.float32(shares[file.part]) if shared else own)

    def activation(self):
        self.move_to(WHOLE, 0, 1, 2)
        op = self.random.choice(["Tanh", "Sigmoid", "Relu"])
        joint = self.random.choice(["Add", "Mul"])
        for file in self.files:
            file.add(joint, file.top, file.add(op, file.top))

    def norm(self):
        axis = self.random.choice([1, 2, 2])
        self.move_to(WHOLE, 0, 3 - axis)
        gain = self.weight(SIZE) if axis == 2 and self.random.random() < 0.6 else None
        for file in self.files:
            if gain is None:
                file.add("Softmax", file.top, axis=axis)
            else:
                file.add("LayerNormalization", file.top, gain, epsilon=0.1)

    def centre(self):
        self.move_to(WHOLE, 1, 2, 2)
        op, reduction = self.random.choice([("Mean", "avg"), ("Sum", "sum"), ("Max", "max")])
        self.vendor = self.groups == 1
        for file in self.files:
            x = file.top
            file.add(f"Reduce{op}", x, [2])
            if file.group and self.state == 2:
                self.exchange(file, "all_reduce", reduction)
            file.add("Sub", x, file.top)

    def attention(self):
        """Q, K and V come from one weight, so that a rank's heads lie in three places."""
        self.move_to(WHOLE)
        fused, by_head = self.weight(SIZE, 3, SIZE // HEAD, HEAD), self.random.random() < 0.5
        for file in self.files:
            own = self.part(file, fused / 3, 2)  # Sharp attention would magnify rounding.
            heads, width = own.shape[2], own.shape[2] * HEAD
            qkv = file.add(
                "MatMul", file.top, (own.swapaxes(1, 2) if by_head else own).reshape(SIZE, -1)
            )
            qkv = file.add("Reshape", qkv, [0, 0, heads, 3, HEAD]) if by_head else qkv
            made = []
            for i, order in enumerate([[0, 2, 1, 3], [0, 2, 3, 1], [0, 2, 1, 3]]):
                if by_head:
                    file.add("Gather", qkv, np.int64(i), axis=3)
                else:
                    file.add("Slice", qkv, [i * width], [(i + 1) * width], [2])
                    file.add("Reshape", file.top, [0, 0, heads, HEAD])
                made.append(file.add("Transpose", file.top, perm=order))
            file.add("MatMul", file.add("Softmax", file.add("MatMul", *made[:2])), made[2])
            file.add("Transpose", file.top, perm=[0, 2, 1, 3])
            file.add("Reshape", file.top, [0, 0, width])
        self.state = 2

    # Faults

    def plant(self):
        """One blind change, to all ranks or to one. It may do no harm."""
        choose, graphs = self.random.choice, [model.graph for model in self.models]
        chosen = graphs if self.random.random() < 0.7 else [choose(graphs)]
        at, other = (self.random.randrange(len(graphs[0].node)) for _ in range(2))
        place = self.random.randrange(len(graphs[0].initializer) or 1)
        weights = [graph.initializer[place] for graph in graphs if graph.initializer]
        arrays = [numpy_helper.to_array(weight) for weight in weights]
        change = choose(
            ["swap", "copy", "roll", "scale", "ranks", "skip", "twice", "read", "set"] * 2 + ["set"]
        )
        if change in ("swap", "copy", "roll", "scale") and weights:
            axis = self.random.randrange(arrays[0].ndim or 1)
            arrays = {
                "swap": lambda: arrays[::-1],
                "copy": lambda: [arrays[0]] * len(arrays),
                "roll": lambda: [np.roll(a, 1, axis) if a.ndim else a + 1 for a in arrays],
                "scale": lambda: [a * self.parts for a in arrays],
            }[change]()
            for weight, array in zip(weights, arrays, strict=True):
                weight.CopyFrom(numpy_helper.from_array(np.asarray(array), weight.name))
        elif change == "ranks":
            self.models[:2] = self.models[1::-1]
        else:
            luck = self.random.random()
            for graph in chosen:
                _change_node(graph, change, at, other, random.Random(luck))


def _change_node(graph, change, at, other, luck):
    node = graph.node[at]
    if change == "skip":
        node.CopyFrom(helper.make_node("Identity", node.input[:1], node.output))
    elif change == "twice":
        again = graph.node.add()
        again.CopyFrom(node)
        node.output[0] = again.input[0] = f"once_{node.output[0]}"
    elif change == "read":
        node.input[0] = graph.node[other].output[0] if other < at else "x"
    for attribute in node.attribute if change == "set" else ():
        if attribute.name == "reduce_op" and attribute.s != b"none":
            attribute.s = luck.choice([b"sum", b"avg", b"max"])
        elif attribute.name == "axis":
            attribute.i = luck.randrange(3)
        elif attribute.name in ("perm", "groups"):
            attribute.ints[:] = luck.sample([*attribute.ints], len(attribute.ints))


def judge(seed, faults):
    """Whether the ranks are proved, and whether they agree with the original in lockstep."""
    case = RandomSharding(seed)
    for _ in range(faults):
        case.plant()
    try:
        sharded = Sharded(case.original, *case.models, split=case.split)
        return sharded.proved, sharded.agrees()
    except (InterfaceError, GraphoptError) as error:
        assert faults and type(error).__name__ != "InternalError", error
        return False, False


def main(count, first=0):
    tally = Counter()
    for seed in range(first, first + count):
        for faults in (0, 1, 1 + seed % 2 * 2)[: 2 + seed % 2]:
            proved, agrees = judge(seed, faults)
            tally[bool(faults), proved, agrees] += 1
            if proved > agrees or not (faults or proved):
                print(f"seed {seed}, {faults} faults: {proved=}, {agrees=}")
    for (faulty, proved, agrees), number in sorted(tally.items()):
        print(f"{number:6} {faulty=} {proved=} {agrees=}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
