"""`evaluate` over partitions gives the report of one machine."""

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from catalog import blobs
from numpy.testing import assert_allclose
from sklearn.linear_model import RidgeClassifier

import fastprob as fp
from fastprob._judging import tally

X, CODES = blobs(240)
WEIGHTS = np.where(np.arange(240) < 50, 0, np.arange(240) % 4)  # The first chunk has no weight.


def assert_same_report(got, wanted):
    frames = [report.to_frame().drop(columns="predict_seconds") for report in (got, wanted)]
    assert_allclose(*frames, atol=1e-6)
    assert (got.best, got.n_rows, got._remarks()) == (wanted.best, wanted.n_rows, wanted._remarks())


@pytest.mark.parametrize("y", [np.array(["ant", "bee", "cat"])[CODES], CODES > 1], ids=["text", "boolean"])
def test_every_kind_of_model(y, monkeypatch):
    monkeypatch.setattr(tally, "ROWS_A_RANGE", 50)
    knn, chunked = fp.KNNClassifier(3, smoothing=0).fit(X[::2], y[::2]), da.from_array(X, (50, 5))
    local = {
        "sets": fp.ConformalClassifier(fp.LogisticRegression(0.1)).fit(X, y),
        "ridge": RidgeClassifier().fit(X, y),
        "distribution": fp.LogisticRegression(1.0).fit(X, y).predict_distribution(X),
    }
    spread = {
        "knn": fp.dask.KNNClassifier(3, smoothing=0).fit(chunked[::2], y[::2]),
        "stored": da.from_array(knn.predict_proba(X), (77, 1)),
    }
    got = fp.dask.evaluate(local | spread, chunked, da.from_array(y, 100), sample_weight=WEIGHTS)
    wanted = fp.evaluate(local | {"knn": knn, "stored": knn.predict_proba(X)}, X, y, sample_weight=WEIGHTS)
    assert_same_report(got, wanted)


def test_a_frame_sorted_by_label_on_a_cluster(client):
    table = pd.DataFrame(X, columns=list("abcde")).assign(y=np.where(CODES, "no", "yes")).sort_values("y")
    model = fp.LogisticRegression(0.1).fit(table[list("abcde")], table.y)
    table[["no", "yes"]] = model.predict_proba(table[list("abcde")]).round(1)

    def report(evaluate, rows):
        models = {"model": model, "table": rows[["yes", "no"]], "column": rows.yes}
        return evaluate(models, rows[list("abcde")], rows.y)

    frame = dd.from_pandas(table.reset_index(drop=True), npartitions=3)
    assert_same_report(report(fp.dask.evaluate, frame), report(fp.evaluate, table))


def test_mistakes_name_the_model():
    y = da.from_array(CODES, 100)
    with pytest.raises(ValueError, match="predictions of 'short' has 239 rows but y has 240"):
        fp.dask.evaluate({"short": da.full((239, 3), 1 / 3)}, None, y)
    with pytest.raises(ValueError, match="evaluating the model 'scores'"):
        fp.dask.evaluate({"scores": da.from_array(X[:, :3])}, None, y)
    with pytest.raises(ValueError, match="X is None"):
        fp.dask.evaluate(fp.ConstantClassifier().fit(X, CODES), None, y)
