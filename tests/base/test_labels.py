"""Labels of awkward types, and tables with awkward names and gaps, through every entry point."""

import enum
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

import fastprob as fp
from fastprob._validation.labels import as_labels, encode, join_labels


class Pet(str, enum.Enum):  # noqa: UP042 - NumPy misreads this form, and not StrEnum.
    cat = "cat"
    dog = "dog"


class Size(enum.Enum):
    small = 2
    large = 1


LABELS = {
    "text enums": [Pet.cat, Pet.dog],
    "plain enums": [Size.small, Size.large],
    "integers of no one type": [-1, 2**63, 2**63 + 1],
    "integers beyond 64 bits": [2**70, 2**70 + 1],
    "integers beside a float": [1.0, 2**53, 2**53 + 1],
    "trailing NULs": ["a", "a\0"],
    "intervals": pd.cut([1, 5, 9], 3).tolist(),
}
MODELS = [
    fp.LogisticRegression(1e-3),
    fp.KNNClassifier(1),
    fp.TreeClassifier(),
    fp.ConformalClassifier(fp.TreeClassifier(), coverage=0.5),
]


@pytest.mark.parametrize("classes", LABELS.values(), ids=LABELS)
@pytest.mark.parametrize("model", [*MODELS, fp.EmbeddingClassifier()], ids=lambda m: type(m).__name__)
def test_labels_come_back_as_they_were_given(model, classes):
    X, y = np.tile(np.eye(len(classes)), (10, 1)), classes * 10
    model = pickle.loads(pickle.dumps(clone(model).fit(X, y)))
    assert (model.classes_.tolist(), model.predict(X).tolist()) == (classes, y)
    assert model.score(X, y) == model.score(X, [[label] for label in y]) == 1
    assert model.score(X, y[1:] + y[:1]) == 0
    assert next(iter(fp.evaluate(model, X, y).values())).accuracy == 1


@pytest.mark.parametrize("classes", LABELS.values(), ids=LABELS)
def test_awkward_labels_in_distributions_and_batches(classes):
    identity = np.eye(len(classes))
    p = fp.Distribution(identity, classes)
    assert_array_equal(p(classes[1]), identity[1])
    assert fp.metrics.average_nll(classes, identity) == 0
    assert_array_equal(fp.metrics.rank_accuracy(classes, classes), [1])
    model = fp.KNNClassifier(1, smoothing=0)
    for row, label in zip(identity, classes, strict=True):
        model.partial_fit([row], [label])
    assert model.predict(identity).tolist() == classes


near_edges = st.builds(int.__add__, st.sampled_from([0, 2**53, 2**63, -(2**63), 2**64]), st.integers(-2, 2))


@given(st.lists(st.lists(near_edges, min_size=1, max_size=4), min_size=1, max_size=3))
def test_no_integer_is_ever_rounded(parts):
    classes, encoded = encode(join_labels([as_labels(part, "y") for part in parts]))
    items = [item for part in parts for item in part]
    assert (classes.tolist(), classes[encoded].tolist()) == (sorted(set(items)), items)


def test_polars_integers_that_numpy_lacks():
    y = pl.Series([2**63 + 1, -1], dtype=pl.Int128)
    assert fp.ConstantClassifier().fit(np.eye(2), y).classes_.tolist() == [-1, 2**63 + 1]


def test_score_weighs_rows_and_refuses_other_kinds_of_label():
    X = np.eye(2)
    model = fp.TreeClassifier().fit(X, [0, 1])
    assert model.score(X, [0, 0], [3, 1]) == model.score(X, pd.DataFrame({"y": [0, 0]}), [3, 1]) == 0.75
    for y, message in (["0", "1"], "Convert y"), ([0.5, 1], "continuous"), ([0], "X has 2 rows"):
        with pytest.raises(ValueError, match=message):
            model.score(X, y)


def test_class_weight_may_name_a_label_that_partial_fit_expects():
    model = fp.KNNClassifier(2, smoothing=0, class_weight={2: 3})
    model.partial_fit([[0], [9]], [0, 1], classes=[0, 1, 2]).partial_fit([[1]], [2])
    assert_allclose(model.predict_proba([[0]]), [[0.25, 0, 0.75]])


@pytest.mark.parametrize("values", [[5, 6, None, 7], ["a", "b", None, "a"]])
def test_a_null_in_an_arrow_dictionary_is_a_missing_label(values):
    table = pa.table({"y": pa.array(values).dictionary_encode()})
    with pytest.raises(ValueError, match=r"missing label.*row 2"):
        fp.ConstantClassifier().fit(np.eye(4), table["y"])


@pytest.mark.parametrize("make", [pa.table, pa.record_batch, lambda columns: pl.DataFrame(pa.table(columns))])
def test_a_null_in_an_arrow_dictionary_is_a_gap(make):
    table = make({"one": [1.0] * 4, "a": pa.array([5, 6, None, 7]).dictionary_encode()})
    with pytest.raises(ValueError, match=r"gap .* row 2, column 'a'"):
        fp.NeighborIndex(table)
    assert fp.TreeClassifier().fit(table, [0, 0, 1, 0]).predict(table).tolist() == [0, 0, 1, 0]


def test_text_in_an_arrow_table_is_named():
    with pytest.raises(ValueError, match="Text columns: 'sky'"):
        fp.NeighborIndex(pa.table({"wind": [1, 2], "sky": ["grey", "blue"]}))


@pytest.mark.parametrize(
    "names", [["age", 0, 1], [0, 1, 2], [2019, 2020, 2021.5], [("a", 1), ("a", 2), ("b", 1)]], ids=str
)
@pytest.mark.parametrize("model", [*MODELS, fp.EmbeddingClassifier()], ids=lambda m: type(m).__name__)
def test_reordered_columns_whose_names_are_not_text(model, names):
    table, y = pd.DataFrame(np.tile(np.eye(3), (10, 1)), columns=names), [0, 1, 2] * 10
    model = pickle.loads(pickle.dumps(clone(model).fit(table, y)))
    assert not hasattr(model, "feature_names_in_")
    assert model.score(table, y) == model.score(table.to_numpy(), y) == 1
    if getattr(getattr(model, "estimator_", model), "_takes_tables", False):
        assert model.score(table.iloc[:, [0, 2, 1]], y) == 1
    else:
        with pytest.raises(ValueError, match="same order"):
            model.predict(table.iloc[:, [0, 2, 1]])
    assert model.fit(table.to_numpy(), y).score(table.iloc[:, [0, 2, 1]], [0, 2, 1] * 10) == 1


def test_only_names_with_words_must_be_the_same():
    X, y = np.eye(2), [0, 1]
    assert fp.TreeClassifier().fit(pd.DataFrame(X, columns=[1, 2]), y).score(pd.DataFrame(X), y) == 1
    with pytest.raises(ValueError, match="unseen at fit time:\n- debt"):
        fp.TreeClassifier().fit(pd.DataFrame(X, columns=["age", 0]), y).predict(
            pd.DataFrame(X, columns=["debt", 0])
        )
