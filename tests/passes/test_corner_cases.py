"""Where rules meet each other, or an empty tensor, as found by the random graphs."""

from tests.rewriting import assert_becomes


def test_two_outputs_that_turn_out_to_be_one_constant_need_no_second_run():
    assert_becomes(
        """(float[1, 2] x) => (float[1, 2] y, float[1, 2] z)
        <int64[1, 1] i = {0}, float[1, 2] c = {1, 2}> {
            y = ScatterND(x, i, c)
            z = Concat<axis=0>(y)
        }""",
        "",
    )
