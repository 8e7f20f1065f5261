"""A model from scikit-learn."""

from pathlib import Path

import numpy as np
from skl2onnx import convert_sklearn
from skl2onnx.common.data_types import FloatTensorType, StringTensorType
from sklearn.compose import ColumnTransformer
from sklearn.ensemble import RandomForestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from benchmarks.corpus import Feed


def sklearn_pipeline(path: Path) -> list[Feed]:
    """Scaled numbers and one-hot strings feed a random forest; ZipMap is on."""
    rng = np.random.default_rng(0)

    def customers(count: int) -> Feed:
        column = (count, 1)
        return {
            "age": rng.uniform(18, 80, column).astype(np.float32),
            "income": rng.lognormal(10.5, 0.5, column).astype(np.float32),
            "region": rng.choice(["north", "south", "east", "west"], column),
            "plan": rng.choice(["free", "basic", "premium"], column),
        }

    train = customers(1000)
    rich, old = train["income"] > 40_000, train["age"] > 50
    labels = (rich.astype(int) + (old | (train["plan"] == "premium"))).ravel()
    columns = ColumnTransformer(
        [
            ("numbers", StandardScaler(), [0, 1]),
            ("categories", OneHotEncoder(handle_unknown="ignore"), [2, 3]),
        ]
    )
    forest = RandomForestClassifier(n_estimators=50, max_depth=8, random_state=0)
    table = np.hstack([column.astype(object) for column in train.values()])
    pipeline = make_pipeline(columns, forest).fit(table, labels)
    types = [
        ("age", FloatTensorType([None, 1])),
        ("income", FloatTensorType([None, 1])),
        ("region", StringTensorType([None, 1])),
        ("plan", StringTensorType([None, 1])),
    ]
    model = convert_sklearn(pipeline, "pipeline", types, target_opset=17)
    path.write_bytes(model.SerializeToString())
    return [customers(count) for count in (1, 13, 100)]
