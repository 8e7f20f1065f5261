import graphopt
from tests.io.fuzzing import check
from tests.io.models import parse


def test_mutated_files_are_taken_as_protobuf_takes_them(tmp_path):
    outcomes = {check(seed, tmp_path) for seed in range(400)}
    assert outcomes == {"malformed", "refused", "has errors", "read"}


def test_an_empty_list_does_not_pass_for_a_missing_tensor():
    text = "g (int64[1] n) => (float[N] y) { y = ConstantOfShape<value: floats = []>(n) }"
    (finding,) = graphopt.infer(parse(text)).report.findings
    assert "must be of type tensor" in finding.message


def test_an_empty_list_does_not_pass_for_a_kernel():
    text = "g (float[1,1,3] x) => (float[1,1,3] y) { y = MaxPool<kernel_shape: ints = []>(x) }"
    (finding,) = graphopt.infer(parse(text)).report.findings
    assert finding.message == "kernel_shape has 0 values, but needs 1"


def test_a_third_branch_is_an_error():
    branches = ", ".join(
        f"{name}_branch = b () => (float[2] {name}) {{ {name} = Neg(x) }}"
        for name in ("then", "else", "other")
    )
    text = f"g (float[2] x, bool c) => (float[2] y) {{ y = If<{branches}>(c) }}"
    report = graphopt.infer(parse(text)).report
    assert [(finding.node, finding.code) for finding in report.findings] == [("y", "invalid-node")]
