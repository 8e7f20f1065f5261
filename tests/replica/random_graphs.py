"""Seeded random programs for four replicas: collectives, groups, control flow, calls and state."""

import itertools
import random

import numpy as np

from tests.replica.support import FUNCTION, graphcore, parse, tensorrt

COUNT = 4
STATE = [("next_state", "state")]

_SHARINGS = ([0, 0, 0, 0], [0, 0, 0, 0], [0, 0, 1, 1], [0, 1, 0, 1], [0, 1, 2, 3], [0, 0, 0, 1])
_GROUPINGS = ([4, 1, 2], [4, 2, 2], [4, 1, 4], [4, 1, 4], [4, 1, 1])
_CONSTANTS = """int64 first = {0}, float zero = {0}, int64[1] four = {4},
    bool yes = {1}, int64 twice = {2}"""


class RandomProgram:
    """`models` has a file for each replica; unless `sharded`, they are all the same."""

    def __init__(self, seed):
        self.rng = rng = random.Random(seed)
        self.numbers = itertools.count()
        self.sharded = rng.random() < 0.6
        self.writes = rng.random() < 0.5
        pool = ["x", "e", "e", "state", "w0", "w1", "w2"]
        nodes = self.statements(pool, rng.randint(4, 10), depth=0)
        nodes += f"next_state = Abs({self.pick(pool)}) y = Add({pool[-1]}, {self.pick(pool)})"
        function = f"{FUNCTION} f (a, b) => (c, d) {{ c = Neg(a) d = Sub(b, c) }}"
        sharings = [rng.choice(_SHARINGS) if self.sharded else [0] * COUNT for _ in range(3)]
        data = np.random.default_rng(seed).integers(-4, 5, (7, COUNT, 4)).astype(np.float32)
        data[2, 0] = rng.choice([0, 1, 2])  # A shard that a rewrite could take for neutral.
        self.models, self.feeds = [], []
        for rank in range(COUNT):
            weights = ", ".join(
                f"float[4] w{i} = {{{', '.join(map(str, data[i, sharing[rank]]))}}}"
                for i, sharing in enumerate(sharings)
            )
            # Each pair of replicas lists itself, as a rank file would.
            own = nodes.replace("OWN_PAIR", str([rank & 2, rank & 2 | 1]))
            self.models.append(
                parse(
                    "(float[4] x, float[4] e, float[4] state, float[n] ragged)"
                    f" => (float[4] y, float[4] next_state) <{weights}, {_CONSTANTS}>"
                    f" {{ {own} }} {function}"
                )
            )
            ragged = data[6, rank, : 1 + rank % 3]
            self.feeds.append({"x": data[3, rank], "e": data[4, 0], "state": data[5, 0]})
            self.feeds[-1]["ragged"] = ragged

    def name(self):
        return f"v{next(self.numbers)}"

    def pick(self, pool):
        return self.rng.choice(pool[-3:] if self.rng.random() < 0.5 else pool)

    def statements(self, pool, count, depth):
        """Each adds a float[4] to the pool."""
        kinds = [self.arithmetic] * 3 + [self.collective] * 3 + [self.size, self.draw, self.call]
        kinds += [self.branch, self.branch, self.loop, self.loop, self.scan] * (depth < 2)
        kinds += [self.write, self.write, self.view] * 2 * self.writes
        text = ""
        for _ in range(count):
            result = self.name()
            text += self.rng.choice(kinds)(result, pool, depth) + "\n"
            pool.append(result)
        return text

    def arithmetic(self, v, pool, depth):
        operator = self.rng.choice(["Add", "Sub", "Max"])
        return f"{v} = {operator}({self.pick(pool)}, {self.pick(pool)})"

    def view(self, v, pool, depth):
        return f"{v} = " + self.rng.choice(["Identity({})", "Reshape({}, four)"]).format(
            self.pick(pool)
        )

    def write(self, v, pool, depth):
        operator = self.rng.choice(["InPlaceAccumulator"] * 2 + ["ZeroGradient"])
        return f"{v} = com.microsoft.{operator}({self.pick(pool)}, {self.pick(pool)})"

    def call(self, v, pool, depth):
        results = self.rng.choice([f"{v}, {v}_", f"{v}_, {v}"])
        return f"{results} = local.f({self.pick(pool)}, {self.pick(pool)})"

    def draw(self, v, pool, depth):
        seed = self.rng.choice(["", ", seed = 5.0", ", seed = 5.0"])
        node = f"[{v}_] {v}_ = RandomUniformLike<high = 9.0{seed}>({self.pick(pool)})"
        return f"{node} {v} = Floor({v}_)"

    def size(self, v, pool, depth):
        x = self.pick(pool)
        measured = self.rng.choice([f"Identity({x})", f"NonZero({x})", "Neg(ragged)"])
        nodes = f"{v}a = {measured} {v}b = Size({v}a) {v}c = Cast<to = 1>({v}b)"
        return f"{nodes} {v} = Add({v}c, {self.pick(pool)})"

    def collective(self, v, pool, depth):
        rng, x = self.rng, self.pick(pool)
        grouping = rng.choice(_GROUPINGS)
        size, reduction = grouping[2], rng.choice(["sum", "max", "avg"])
        pairs = "groups = OWN_PAIR" if self.sharded else ""
        whole = [
            graphcore("AllReduce", grouping, rng.choice([0, 0, 1, 4, 8])),
            graphcore("AllReduce", grouping),
            tensorrt("all_reduce", reduction),
            tensorrt("all_reduce", reduction, pairs),
            tensorrt("broadcast", extra="root = 1"),
            tensorrt("all_to_all"),
            "com.microsoft." + ("NcclAllReduce" if self.writes else "AllReduce"),
        ]
        if (choice := rng.randrange(len(whole) + 3)) < len(whole):
            return f"{v} = {whole[choice]}({x})"
        if choice == len(whole):
            parts = ", ".join([f"{v}_"] * size)
            scatter = graphcore("ReduceScatter", grouping)
            return f"{v}_ = {scatter}({x}) {v} = Concat<axis = 0>({parts})"
        gather = graphcore("AllGather", grouping) if choice % 2 else tensorrt("all_gather")
        places = [rng.randrange(4 * (size if choice % 2 else COUNT)) for _ in range(4)]
        indices = f"{v}i = Constant<value_ints = {places}>()"
        return f"{v}_ = {gather}({x}) {indices} {v} = Gather({v}_, {v}i)"

    def condition(self, v, pool):
        return f"{v}g = Gather({self.pick(pool)}, first) {v} = Greater({v}g, zero)\n"

    def body(self, pool, depth, results):
        inner = list(pool)
        text = self.statements(inner, self.rng.randint(1, 3), depth + 1)
        ending = self.rng.choice(["Identity", "Neg"])
        return text + " ".join(f"{r} = {ending}({self.pick(inner)})" for r in results), inner

    def branch(self, v, pool, depth):
        branches = ", ".join(
            f"{side}_branch = g () => (float[4] {v}{side})"
            f" {{ {self.body(pool, depth, [v + side])[0]} }}"
            for side in ("then", "else")
        )
        condition = self.rng.choice([f"{v}c"] * 5 + ["yes"])
        return f"{self.condition(f'{v}c', pool)} {v} = If({condition}) <{branches}>"

    def loop(self, v, pool, depth):
        text, inner = self.body([*pool, f"{v}p", f"{v}q"], depth, [f"{v}r", f"{v}s"])
        goes_on = self.rng.choice([f"{v}k = Identity({v}c)", self.condition(f"{v}k", inner)])
        body = (
            f"g (int64 {v}i, bool {v}c, float[4] {v}p, float[4] {v}q)"
            f" => (bool {v}k, float[4] {v}r, float[4] {v}s) {{ {text} {goes_on} }}"
        )
        count = f"{self.condition(f'{v}d', pool)} {v}n = Cast<to = 7>({v}d) {v}m = Add({v}n, {v}n)"
        limit = self.rng.choice(["twice", "twice", f"{v}m"])
        start = f"{self.pick(pool)}, {self.pick(pool)}"
        return f"{count} {v}_, {v} = Loop({limit}, yes, {start}) <body = {body}>"

    def scan(self, v, pool, depth):
        text, _ = self.body([*pool, f"{v}p", f"{v}a"], depth + 1, [f"{v}r"])
        body = (
            f"g (float[4] {v}p, float {v}i) => (float[4] {v}r) {{ {v}a = Add({v}p, {v}i) {text} }}"
        )
        items = self.rng.choice(["ragged", self.pick(pool)])
        return f"{v} = Scan({self.pick(pool)}, {items}) <num_scan_inputs = 1, body = {body}>"
