"""The operators of ai.onnx.ml, for models that aren't neural networks."""

from __future__ import annotations

from graphopt.ir import DType, MapType, SequenceType, Shape, Tensor, TensorType, Type
from graphopt.ops.core.fact import Fact
from graphopt.ops.core.operands import choice, invalid, listed, positive
from graphopt.ops.core.site import Site
from graphopt.ops.core.table import Result, cost_rule, declare, shape_rule
from graphopt.ops.core.traits import Trait
from graphopt.symbolic import Dim, product

_LISTED = {"strings": DType.STRING, "int64s": DType.INT64, "floats": DType.FLOAT}
_CASTS = {"TO_FLOAT": DType.FLOAT, "TO_STRING": DType.STRING, "TO_INT64": DType.INT64}


def _label_dtype(op: Site) -> DType:
    return DType.STRING if op.attr("classlabels_strings") else DType.INT64


def _other_category_dtype(op: Site) -> DType:
    swapped = {DType.STRING: DType.INT64, DType.INT64: DType.STRING}
    return swapped.get(op.facts[0].dtype, DType.UNDEFINED)


def _encoded_dtype(op: Site) -> DType:
    if op.node.opset < 2:
        return _other_category_dtype(op)
    if isinstance(values := op.attr("values_tensor"), Tensor):
        return values.dtype
    given = (dtype for name, dtype in _LISTED.items() if op.attr(f"values_{name}") is not None)
    return next(given, DType.UNDEFINED)


@shape_rule("ai.onnx.ml::Binarizer", "ai.onnx.ml::Imputer")
@shape_rule("ai.onnx.ml::Normalizer", "ai.onnx.ml::Scaler")
@shape_rule("ai.onnx.ml::CategoryMapper", dtype=_other_category_dtype)
@shape_rule("ai.onnx.ml::LabelEncoder", dtype=_encoded_dtype)
def preprocessor(op: Site, x: Shape) -> Shape:
    return x


@shape_rule("ai.onnx.ml::OneHotEncoder")
def one_hot_encoder(op: Site, x: Shape) -> Shape:
    return (*x, _count(op, "cats_int64s", "cats_strings"))


@shape_rule("ai.onnx.ml::ArrayFeatureExtractor")
def array_feature_extractor(op: Site, x: Shape, indices: Shape) -> Shape:
    op.rank(x, "the input", 1)
    return (*(x[:-1] or (1,)), product(indices))


@shape_rule("ai.onnx.ml::FeatureVectorizer")
def feature_vectorizer(op: Site, first: Shape) -> Shape:
    return (_rows(op, first), sum(listed(op, "inputdimensions")))


@shape_rule("ai.onnx.ml::DictVectorizer")
def dict_vectorizer(op: Site, x: Fact) -> Type:
    shape = (1, _count(op, "string_vocabulary", "int64_vocabulary"))
    element = x.type.element if isinstance(x.type, MapType) else None
    return TensorType(element.dtype if isinstance(element, TensorType) else DType.UNDEFINED, shape)


@shape_rule("ai.onnx.ml::CastMap", dtype=lambda op: _CASTS[choice(op, "cast_to", *_CASTS)])
def cast_map(op: Site, x: Fact) -> Shape:
    dense = choice(op, "map_form", "DENSE", "SPARSE") == "DENSE"
    return (1, op.data_dependent(1) if dense else positive(op, "max_map", 1))


@shape_rule("ai.onnx.ml::ZipMap")
def zip_map(op: Site, x: Fact) -> Type:
    return SequenceType(MapType(_label_dtype(op), TensorType(DType.FLOAT, ())))


@shape_rule("ai.onnx.ml::LinearClassifier", dtype=_label_dtype)
def linear_classifier(op: Site, x: Shape) -> list[Result]:
    classes = len(op.attr("intercepts", ()))
    if classes == 1 and _count(op, "classlabels_strings", "classlabels_ints") == 2:
        classes = 2
    rows = _rows(op, x)
    return [(rows,), (rows, classes or op.unknown(1, (), output=len(op.node.outputs) - 1))]


@shape_rule("ai.onnx.ml::SVMClassifier", dtype=_label_dtype)
def svm_classifier(op: Site, x: Shape) -> list[Result]:
    scores = classes = _count(op, "classlabels_strings", "classlabels_ints")
    if sum(op.attr("vectors_per_class", ())) and not op.attr("prob_a"):
        scores = classes * (classes - 1) // 2 if classes > 2 else 2  # One for each pair.
    return [(_rows(op, x),), (_rows(op, x), scores)]


@shape_rule("ai.onnx.ml::TreeEnsembleClassifier", dtype=_label_dtype)
def tree_ensemble_classifier(op: Site, x: Shape) -> list[Result]:
    rows = _rows(op, x)
    return [(rows,), (rows, _count(op, "classlabels_strings", "classlabels_int64s"))]


@shape_rule("ai.onnx.ml::TreeEnsemble", "ai.onnx.ml::TreeEnsembleRegressor")
def tree_ensemble(op: Site, x: Shape) -> Shape:
    return (_rows(op, x), positive(op, "n_targets"))


@shape_rule("ai.onnx.ml::LinearRegressor", "ai.onnx.ml::SVMRegressor")
def regressor(op: Site, x: Shape) -> Shape:
    return (_rows(op, x), positive(op, "targets", 1))


@cost_rule("ai.onnx.ml::LinearClassifier", "ai.onnx.ml::LinearRegressor")
@cost_rule("ai.onnx.ml::SVMClassifier", "ai.onnx.ml::SVMRegressor")
def linear_cost(op: Site, x: Shape) -> Dim:
    return _rows(op, x) * (len(op.attr("coefficients", ())) + len(op.attr("support_vectors", ())))


def _rows(op: Site, x: Shape) -> Dim:
    """A vector is one sample."""
    op.rank(x, "the input", 1)
    return x[0] if len(x) > 1 else 1


def _count(op: Site, name: str, other: str) -> int:
    """The length of whichever of two lists the node has."""
    values = op.attr(name) or op.attr(other)
    if not values:
        raise invalid(f"needs either {name} or {other}")
    return len(values)


_STEPPING = ("Binarizer", "CastMap", "Imputer", "LabelEncoder", "OneHotEncoder")
_TREES = ("TreeEnsemble", "TreeEnsembleClassifier", "TreeEnsembleRegressor")
declare(Trait.STEPS, *(f"ai.onnx.ml::{name}" for name in _STEPPING + _TREES))
_LINEAR = ("LinearClassifier", "LinearRegressor", "SVMClassifier", "SVMRegressor")
_BY_FEATURE = ("ArrayFeatureExtractor", "Imputer", "Normalizer", "OneHotEncoder", "Scaler")
declare(Trait.PER_SAMPLE, *(f"ai.onnx.ml::{name}" for name in _LINEAR + _BY_FEATURE + _TREES))
declare(Trait.TYPE_BOUND, "ai.onnx.ml::CastMap")
