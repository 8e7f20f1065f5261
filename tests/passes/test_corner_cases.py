"""Where rules meet each other, or an empty tensor, as found by the random graphs."""

from tests.rewriting import assert_becomes, assert_never_fires


def test_two_outputs_that_turn_out_to_be_one_constant_need_no_second_run():
    assert_becomes(
        """(float[1, 2] x) => (float[1, 2] y, float[1, 2] z)
        <int64[1, 1] i = {0}, float[1, 2] c = {1, 2}> {
            y = ScatterND(x, i, c)
            z = Concat<axis=0>(y)
        }""",
        "",
    )


def test_two_outputs_that_turn_out_to_be_one_tensor_need_no_second_run():
    assert_becomes(
        """(bool[4] x) => (bool[4] y, bool[4] z) <int64[2] sizes = {4, 0}> {
            n = Not(x)
            y, rest = Split(n, sizes)
            z = Concat<axis=0>(y, rest)
        }""",
        "Not Split",
    )


def instance_norm(source):
    return f"""(float[N, 2, T] x) => (float[N, 2, ?] y)
    <float e = {{0.01}}, float[2, 2, 1] w = {{1, 2, 3, 5}}> {{
        h = {source}  m = ReduceMean<axes=[2]>(h)  d = Sub(h, m)
        q = Mul(d, d)  v = ReduceMean<axes=[2]>(q)  a = Add(v, e)  s = Sqrt(a)  y = Div(d, s)
    }}"""


def test_an_image_that_may_be_empty_gets_no_instance_normalization():
    assert_never_fires("fuse-normalization", instance_norm("Neg(x)"), opset=17)


def test_a_convolution_shows_that_an_image_is_not_empty():
    assert_becomes(instance_norm("Conv(x, w)"), "Conv InstanceNormalization", opset=17)


def test_a_minus_one_beside_a_true_zero_stays_computed():
    assert_becomes(
        """(float[N, 0, 2, 2] x) => (float[?, 0, 4] y) <int64[1] rest = {-1}, int64[1] four = {4}> {
            empty = Shape<start=1, end=2>(x)
            target = Concat<axis=0>(rest, empty, four)
            y = Reshape<allowzero=1>(x, target)
        }""",
        "Concat Reshape",
    )
