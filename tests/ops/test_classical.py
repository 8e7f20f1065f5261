import pytest

from tests.ops.probing import FILLED, case

CASES = [
    case("int64[N,C] x", "y = ai.onnx.ml.Scaler<offset=[1.0], scale=[2.0]>(x)", "float32[N, C]"),
    case("double[N,C] x", 'y = ai.onnx.ml.Normalizer<norm="L1">(x)', "float32[N, C]"),
    case(
        "int64[N] x",
        'y = ai.onnx.ml.CategoryMapper<cats_int64s=[1], cats_strings=["a"]>(x)',
        "string[N]",
    ),
    case(
        "int64[N] x",
        "y = ai.onnx.ml.LabelEncoder<keys_int64s=[1], values_floats=[2.0]>(x)",
        "float32[N]",
    ),
    case(
        "int64[N,C] x", "y = ai.onnx.ml.OneHotEncoder<cats_int64s=[0,1,2]>(x)", "float32[N, C, 3]"
    ),
    case(
        "float[N,C] x, int64[A,B] i",
        "y = ai.onnx.ml.ArrayFeatureExtractor(x, i)",
        "float32[N, A * B]",
    ),
    case("float[C] x, int64[A] i", "y = ai.onnx.ml.ArrayFeatureExtractor(x, i)", "float32[1, A]"),
    case(
        "float[N,2] a, float[N,3] b",
        "y = ai.onnx.ml.FeatureVectorizer<inputdimensions=[2,4]>(a, b)",
        "float32[N, 6]",
        spoil=False,
        sizes=FILLED,
    ),
    case(
        "float[N,2] x",
        "y, p = ai.onnx.ml.LinearClassifier<coefficients=[1.0,2.0], intercepts=[0.0], "
        'classlabels_strings=["a","b"]>(x)',
        "string[N] float32[N, 2]",
        spoil=False,
        cost="2 * N",
    ),
    case(
        "float[1] x",
        "y, p = ai.onnx.ml.LinearClassifier<coefficients=[1.0,2.0,3.0], "
        "intercepts=[0.0,0.0,0.0], classlabels_ints=[1,2,3]>(x)",
        "int64[1] float32[1, 3]",
        spoil=False,
    ),
    case(
        "float[N,1] x",
        "y = ai.onnx.ml.LinearRegressor<coefficients=[1.0,2.0], intercepts=[0.0,0.0], "
        "targets=2>(x)",
        "float32[N, 2]",
        spoil=False,
    ),
    case(
        "float[N,1] x",
        "y, p = ai.onnx.ml.SVMClassifier<classlabels_ints=[0,1,2,3], "
        "vectors_per_class=[1,1,1,1], support_vectors=[1.0,2.0,3.0,4.0], "
        "coefficients=[1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0], "
        'rho=[0.0,0.0,0.0,0.0,0.0,0.0], kernel_params=[1.0,0.0,3.0], kernel_type="RBF">(x)',
        "int64[N] float32[N, 6]",
        spoil=False,
    ),
    case(
        "float[N,1] x",
        "y, p = ai.onnx.ml.SVMClassifier<classlabels_ints=[0,1], vectors_per_class=[1,1], "
        "support_vectors=[1.0,2.0], coefficients=[1.0,1.0], rho=[0.0], "
        'kernel_params=[1.0,0.0,3.0], kernel_type="RBF">(x)',
        "int64[N] float32[N, 2]",
        spoil=False,
    ),
    case(
        "float[N,1] x",
        "y = ai.onnx.ml.SVMRegressor<coefficients=[1.0], rho=[0.0], "
        "kernel_params=[1.0,0.0,3.0]>(x)",
        "float32[N, 1]",
        spoil=False,
    ),
    case(
        "float[N,1] x",
        "y, p = ai.onnx.ml.TreeEnsembleClassifier<classlabels_int64s=[0,1], class_ids=[0], "
        "class_nodeids=[0], class_treeids=[0], class_weights=[1.0], nodes_nodeids=[0], "
        'nodes_treeids=[0], nodes_featureids=[0], nodes_modes=["LEAF"], nodes_values=[0.0], '
        "nodes_truenodeids=[0], nodes_falsenodeids=[0]>(x)",
        "int64[N] float32[N, 2]",
        spoil=False,
    ),
    case(
        "float[N,1] x",
        "y = ai.onnx.ml.TreeEnsembleRegressor<n_targets=2, target_ids=[0], "
        "target_nodeids=[0], target_treeids=[0], target_weights=[1.0], nodes_nodeids=[0], "
        'nodes_treeids=[0], nodes_featureids=[0], nodes_modes=["LEAF"], nodes_values=[0.0], '
        "nodes_truenodeids=[0], nodes_falsenodeids=[0]>(x)",
        "float32[N, 2]",
        spoil=False,
    ),
    case(
        "float[N,2] x",
        "y = ai.onnx.ml.ZipMap<classlabels_int64s=[0,1]>(x)",
        "seq(map(int64, float32[]))",
    ),
]


@pytest.mark.parametrize("each", CASES, ids=str)
def test_rule_matches_the_runtime(each):
    each.check()
