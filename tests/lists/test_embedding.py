import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from sklearn.datasets import make_blobs
from sklearn.linear_model import LinearRegression, Ridge, RidgeClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.svm import SVR
from sklearn.utils.estimator_checks import parametrize_with_checks

import fastprob as fp

X, Y = make_blobs(120, 5, centers=4, cluster_std=4, random_state=0)
SIZES = {"small": 1, "medium": 2, "large": 3}


@parametrize_with_checks([fp.EmbeddingClassifier(), fp.EmbeddingClassifier(Ridge())])
def test_scikit_learn_checks(estimator, check):
    check(estimator)


def test_one_hot_ranks_like_ridge_classification():
    weights = np.arange(120) % 3
    scores = RidgeClassifier().fit(X, Y, weights).decision_function(X)
    model = fp.EmbeddingClassifier().fit(X, Y, weights)
    assert_array_equal(model.predict_list(X, 4), np.argsort(-scores))
    assert model.predict_list(X[:0], 2).shape == (0, 2)
    assert not hasattr(model, "predict_proba")


@pytest.mark.parametrize("embedding", [SIZES, SIZES.get, pd.Series(SIZES), [[3], [2], [1]]])
def test_ordered_labels_on_a_line(embedding):
    model = fp.EmbeddingClassifier(LinearRegression(), embedding=embedding).fit(
        [[10], [20], [30]], list(SIZES)
    )
    assert model.predict_list([[12], [24]], 3).tolist() == [list(SIZES), ["medium", "large", "small"]]


def test_a_label_without_rows_can_be_predicted():
    model = fp.EmbeddingClassifier(LinearRegression(), embedding=SIZES).fit([[10], [30]], ["small", "large"])
    assert model.predict([[21]]) == "medium"


def test_a_regressor_of_one_output():
    assert fp.EmbeddingClassifier(SVR()).fit(X, Y).score(X, Y) > 0.85


def test_a_pipeline_with_text():
    table, y = pd.DataFrame({"sky": ["grey", "blue", "grey"]}), ["rain", "shine", "rain"]
    model = fp.EmbeddingClassifier(make_pipeline(OneHotEncoder(), Ridge())).fit(table, y, [1, 1, 0])
    assert fp.evaluate({"m": model}, table, y)["m"].accuracy == 1


@pytest.mark.parametrize(
    ("embedding", "message"),
    [
        ({0: 1, 1: 2, 2: 3}, "no vector for these labels of y: 3"),
        (np.eye(3), "3 rows, but y has 4 labels"),
        ({0: [1], 1: [1, 2]}, "embedding must be a rectangular"),
        ([0, 1, 2, np.nan], "embedding must be finite"),
    ],
)
def test_bad_embeddings(embedding, message):
    with pytest.raises(ValueError, match=message):
        fp.EmbeddingClassifier(embedding=embedding).fit(X, Y)
