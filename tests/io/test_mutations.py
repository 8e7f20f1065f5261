from tests.io.fuzzing import check


def test_mutated_files_are_taken_as_protobuf_takes_them(tmp_path):
    outcomes = {check(seed, tmp_path) for seed in range(400)}
    assert outcomes == {"malformed", "refused", "has errors", "read"}
