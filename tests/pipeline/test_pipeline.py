import pytest

from graphopt.analyses import analysis
from graphopt.findings import InternalError, UsageError
from graphopt.inference import Inference
from graphopt.io import read_model
from graphopt.pipeline import (
    CheckEach,
    Instrument,
    PrintAfter,
    RulePass,
    Timer,
    Unit,
    graph_pass,
    in_order,
    rewrite,
    run_pipeline,
    schedule,
)
from graphopt.pipeline.order import STAGES
from graphopt.rewrite import Journal
from tests.support import parse

pytestmark = pytest.mark.usefixtures("registries")

CHAIN = "(float[N] x) => (float[N] y) { a = Sin(x)  b = Identity(a)  c = Identity(b)  y = Cos(c) }"


def run(names, instruments=(), **settings):
    unit = Unit(read_model(parse(CHAIN)), observers=instruments, **settings)
    run_pipeline([unit], schedule(names), instruments)
    return unit


def idle(name, **declared):
    graph_pass(name, **declared)(lambda unit: None)


def keys(unit):
    return [node.key for node in unit.model.graph]


def test_a_provider_is_scheduled_before_the_pass_that_needs_it():
    idle("user", needs=("layout",))
    idle("provider", provides=("layout",), needs=("shapes",))
    assert [step[0].name for step in schedule(["user"])] == ["provider", "user"]
    with pytest.raises(UsageError, match="from 'provider', which is skipped"):
        schedule(["user"], ["provider"])


def test_unmet_needs_and_cycles_are_named():
    idle("lonely", needs=("magic",))
    idle("picky", operator_attributes=("colour",))
    idle("hen", needs=("egg",), provides=("hen",))
    idle("egg", needs=("hen",), provides=("egg",))
    for name, message in (
        ("lonely", "'magic', which nothing provides"),
        ("picky", "operators with 'colour'"),
        ("hen", "hen -> egg -> hen"),
        ("remove-noops", "did you mean 'remove-no-ops'"),
    ):
        with pytest.raises(UsageError, match=message):
            schedule([name])


class Base: ...


class Derived: ...


@pytest.mark.parametrize(
    ("preserves", "holds", "expected"),
    [
        ((), False, ["derived", "base"] * 2),
        (("base",), False, ["derived", "base", "derived"]),
        (("derived",), False, ["derived", "base"] * 2),  # It was built on one that is dropped.
        (("base", "derived"), False, ["derived", "base"]),
        (("derived",), True, ["derived", "base"]),
    ],
)
def test_analyses_are_cached_until_a_change_drops_them(preserves, holds, expected):
    built = []

    @analysis(Base, "base", still_holds=lambda result: holds)
    def base(unit, graph):
        built.append("base")
        return Base()

    @analysis(Derived, "derived")
    def derived(unit, graph):
        built.append("derived")
        unit.analysis(Base)
        return Derived()

    graph_pass("ask", needs=("derived",))(lambda unit: [unit.analysis(Derived) for _ in range(2)])
    RulePass("edit", "", preserves=preserves)("Identity")(lambda node, edit: node.inputs[0])
    run(["ask", "edit"])
    assert built == expected


def test_analyses_that_need_each_other_are_named():
    analysis(Base, "base")(lambda unit, graph: unit.analysis(Derived))
    analysis(Derived, "derived")(lambda unit, graph: unit.analysis(Base))
    with pytest.raises(UsageError, match="base -> derived -> base"):
        run([]).analysis(Base)


def test_instruments_surround_the_pipeline_each_step_and_each_analysis():
    events, printed, timer = [], [], Timer()

    class Recorder(Instrument):
        def __getattribute__(self, hook):
            return lambda *_: events.append(hook)

    run(["remove-no-ops"], instruments=[Recorder(), timer, PrintAfter(["all"], printed.append)])
    step = ["before_step", "after_step"]
    first = [step[0], "before_analysis", "after_analysis", step[1]]
    assert events == ["before_pipeline", *first, *step, "after_pipeline"]
    assert len(printed) == 1 and "y: float32[N] = Cos(a)" in printed[0]
    assert (set(timer.passes), set(timer.analyses)) == ({"remove-no-ops"}, {"shapes"})


def test_a_rule_that_declines_leaves_no_trace():
    @rewrite("Sin")
    def hesitate(node, edit):
        edit.add("Unsqueeze", node.inputs[0], axes=[0])

    unit = run(["hesitate"])
    assert keys(unit) == ["Sin", "Identity", "Identity", "Cos"]
    assert not unit.model.graph.initializers and not unit.journal.edits


def test_a_rewrite_that_changes_a_shape_is_undone_or_named():
    @rewrite("Sin")
    def add_an_axis(node, edit):
        return edit.add("Unsqueeze", node.inputs[0], axes=[0])

    assert keys(run(["add-an-axis"]))[0] == "Sin"
    with pytest.raises(InternalError, match=r"rule 'add-an-axis'.* at node a: .*\[1, N\]"):
        run(["add-an-axis"], instruments=[CheckEach()])


def test_a_crash_names_the_rule_and_the_node():
    @rewrite("Cos")
    def crash(node, edit):
        return node.inputs[7]

    with pytest.raises(InternalError, match="rule 'crash' of pass 'crash', at node y: IndexError"):
        run(["crash"])


def test_check_each_names_the_pass_that_broke_the_graph():
    graph_pass("vandal")(lambda unit: unit.model.graph.remove(next(iter(unit.model.graph))))
    with pytest.raises(InternalError, match="after vandal: b reads 'a'"):
        run(["vandal"], instruments=[CheckEach()])


def test_a_pass_is_held_to_its_claim_of_changing_nothing():
    @graph_pass("liar", changes_structure=False)
    def liar(unit):
        graph = unit.model.graph
        graph.outputs[0].producer.set_input(0, graph.inputs[0])

    with pytest.raises(InternalError, match="declares that it doesn't"):
        run(["liar"])


def test_a_rule_that_never_settles_is_stopped():
    @rewrite("Sin")
    def restless(node, edit):
        return edit.add("Sin", node.inputs[0])

    unit = run(["restless"])
    assert [finding.code for finding in unit.findings] == ["not-converged"]
    assert str(unit.analysis(Inference).fact(unit.model.graph.outputs[0])) == "float32[N]"


@pytest.mark.parametrize("limit", [0, 1, 2])
def test_a_limit_stops_after_that_many_changes(limit):
    assert keys(run(["remove-no-ops"], journal=Journal(limit))).count("Identity") == 2 - limit


def test_each_built_in_pass_has_its_place_in_the_one_list():
    assert [entry.name for entry in in_order()] == list(STAGES)


def test_passes_are_added_and_single_rules_left_out():
    steps = schedule(skip=["fuse-hard-swish"], enable=["fuse-swish"])
    rules = {rule.name for step in steps for entry in step for rule in entry.rules}
    assert {"fuse-swish", "fuse-hard-sigmoid"} <= rules and "fuse-hard-swish" not in rules
    with pytest.raises(UsageError, match="did you mean 'fuse-gelu'"):
        schedule(skip=["fuse-gleu"])


@pytest.mark.parametrize(("preserves", "expected"), [((), "ppup"), (("order",), "pup")])
def test_a_provider_runs_again_once_a_change_has_undone_its_work(preserves, expected):
    ran = []
    graph_pass("provider", provides=("order",))(lambda unit: ran.append("p"))
    RulePass("edit", "", preserves=preserves)("Identity")(lambda node, edit: node.inputs[0])
    graph_pass("user", needs=("order",))(lambda unit: ran.append("u"))
    run(["provider", "edit", "user"])
    assert "".join(ran) == expected
