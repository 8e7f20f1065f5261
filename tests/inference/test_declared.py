import pytest

from graphopt.findings import FileError, UsageError
from graphopt.inference import diagnose
from graphopt.ops import OPERATORS, is_pure
from graphopt.ops.declared.operators import declared_operators
from tests.support import Inferred

MODEL = """(float[B,S,8] x, int32[8,6] w) => (float[] y) {
  y, z = custom.Foo<heads = 2, kernel = [3, 5], rate = 0.5>(x, w) }"""


@pytest.fixture
def infer(tmp_path):
    def run(content, model=MODEL):
        path = tmp_path / "ops.toml"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        with declared_operators([path]):
            inferred = Inferred(model)
            inferred.findings = diagnose(inferred.inference)
            inferred.pure = is_pure(inferred.values["y"].producer)
        return inferred

    return run


def declaration(output, more=""):
    return f'[operators."custom::Foo"]\ninputs = ["x", "w"]\n{more}\noutputs = [{{{output}}}]\n'


@pytest.mark.parametrize(
    ("output", "expected"),
    [
        ('dtype = "like input", shape = "like input"', "float32[B, S, 8]"),
        ('dtype = "like w", shape = ["x[:-1]", "w[-1] // heads"]', "int32[B, S, 3]"),
        ('dtype = "float16", shape = [1, "x[1] + kernel[1]", "pad"]', "float16[1, S + 5, 4]"),
        ('dtype = "bool", shape = ["x[0]", "?"]', "bool[B, y_dim1]"),
        ('dtype = "int64", shape = []', "int64[]"),
        ('dtype = "int64"', "int64[...]"),
    ],
)
def test_a_declaration_gives_the_outputs(infer, output, expected):
    inferred = infer(declaration(output, "defaults = {pad = 4}"))
    assert str(inferred["y"]) == expected
    assert inferred.missing("z") == {("z", "shape")}
    assert "unknown-operator" not in [finding.code for finding in inferred.findings]


def test_an_input_of_unknown_shape_is_what_is_missing(infer):
    text = "(float[] x, float[] w) => (float[] y) { y = custom.Foo(x, w) }"
    inferred = infer(declaration('dtype = "like x", shape = ["w[0]"]'), text)
    assert inferred.missing("y") == {("w", "shape")}


def test_an_operator_is_pure_only_if_declared_so(infer):
    assert not infer(declaration('dtype = "bool"')).pure
    assert infer(declaration('dtype = "bool"', "pure = true")).pure


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_reads_the_same(infer, encoding):
    text = "version = 1  # Größe\n" + declaration('dtype = "bool", shape = "like w"')
    assert str(infer(text.replace("\n", "\r\n").encode(encoding))["y"]) == "bool[8, 6]"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("[operator]", "did you mean 'operators'"),
        ("version = 2\nnew = 1", "version is 2"),
        ("[operators", "not valid TOML"),
        ("[operators.com.example.Foo]", "in quotes"),
        (declaration('dtype = "bool"', "puer = true"), "custom::Foo: .*did you mean 'pure'"),
        (declaration('dtype = "bool"', 'pure = "yes"'), "true or false"),
        (declaration('dtype = "flaot32"'), "output 0: .*did you mean 'float32'"),
        (declaration("shape = []"), "'dtype' is missing"),
        (declaration('dtype = "like xx"'), "did you mean 'x'"),
        (declaration('dtype = "bool", shape = ["x"]'), r"write x\[0\]"),
        (declaration('dtype = "bool", shape = [-1]'), "not -1"),
        (declaration('dtype = "bool", shape = ["len(x)"]'), "not allowed"),
    ],
)
def test_a_mistake_in_the_file_is_named(infer, content, message):
    with pytest.raises(UsageError, match=f"ops.toml: .*{message}"):
        infer(content)


@pytest.mark.parametrize(
    ("dim", "message"),
    [
        ("x[3]", "x[3] is out of range"),
        ("head", "'head' is neither an input nor an attribute"),
        ("rate", "rate must be an integer"),
        ("x[2] - 9", "a dim would be -1"),
        ("8 // (heads - 2)", "divides by 0"),
    ],
)
def test_a_node_that_breaks_its_declaration_is_an_error(infer, dim, message):
    (error,) = infer(declaration(f'dtype = "bool", shape = ["{dim}"]')).findings
    assert message in error.message


def test_the_table_is_restored(tmp_path):
    path, before = tmp_path / "ops.toml", dict(OPERATORS)
    path.write_text('[operators.Relu]\n[operators."custom.Foo"]')
    with pytest.raises(KeyError), declared_operators([path]):
        assert OPERATORS["Relu"] is not before["Relu"]
        assert "custom::Foo" in OPERATORS
        raise KeyError
    assert before == OPERATORS


def test_a_missing_file_is_a_file_error(tmp_path):
    with pytest.raises(FileError, match="can't read"), declared_operators([tmp_path / "no.toml"]):
        pass
