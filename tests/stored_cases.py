"""What the stored samples hold: each kind of object, in each state that stores something different."""

import numpy as np
from catalog import MODELS, answers, blobs, fitted
from scipy import sparse
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import fastprob as fp
from fastprob._index import planner

X, y = blobs(60)
QUERIES = blobs(6, seed=1)[0]
WORDS = np.array(["cat", "dog", "eel"])[y]
WEIGHTS = np.arange(60) % 4 * 0.5
ALL_WORDS = ["ant", "cat", "dog", "eel"]


def _grown_index():
    index = fp.NeighborIndex(X[:50].astype(np.float32), metric="cosine")
    index.add(X[50:].astype(np.float32))
    return index


def _thinned_index():
    index = fp.NeighborIndex(X.astype(np.float16))
    index.remove([0, 7, len(X) - 1])
    return index


def _streamed(model):
    return model.fit(X[:40], WORDS[:40], WEIGHTS[:40]).partial_fit(X[40:], ["fox"] * 20)


def _with_gaps():
    return np.where(np.arange(X.size).reshape(X.shape) % 7, X, np.nan)


def _table(rows):
    import pandas as pd

    days = np.datetime64("2024-01-01") + (100 * rows[:, 2]).astype("timedelta64[D]")
    kinds = np.array(["low", "middle", "high"])[np.digitize(rows[:, 0], [-1, 1])]
    return pd.DataFrame({"kind": kinds, "size": np.where(rows[:, 3] < 1, rows[:, 1], np.nan), "day": days})


CASES = {
    **{name: lambda name=name: fitted(name, X, y) for name in ("index", *MODELS)},
    "index-grown": _grown_index,
    "index-thinned": _thinned_index,
    "knn-streamed": lambda: _streamed(fp.KNNClassifier(4, weights="soft", class_weight={"cat": 2})),
    "soft-knn-streamed": lambda: _streamed(fp.SoftKNNClassifier(metric="manhattan")),
    "tree-with-gaps": lambda: fp.TreeClassifier(classes=ALL_WORDS).fit(_with_gaps(), WORDS, WEIGHTS),
    "tree-of-a-table": lambda: fp.TreeClassifier().fit(_table(X), WORDS),
    "table-encoder": lambda: fp.TableEncoder(max_width=2).fit(_table(X), WORDS),
    "boosted-binary": lambda: MODELS["boosted"]().fit(_with_gaps(), y > 0, WEIGHTS),
    "logistic-binary": lambda: fp.LogisticRegression(0.1, standardize=False).fit(X.astype(np.float32), y > 0),
    "logistic-absent-class": lambda: fp.LogisticRegression(classes=ALL_WORDS).fit(X, WORDS),
    "logistic-path": lambda: fp.logistic_path(X, WORDS, [0.1, 0.01]),
    "logistic-summary": lambda: fp.LogisticRegression(0.1).fit(X, WORDS).summary(X, WORDS),
    "mlp-sparse": lambda: fp.MLPClassifier((4, 3), max_epochs=2, classes=ALL_WORDS).fit(
        sparse.csr_array(X), WORDS
    ),
    "auto-of-a-table": lambda: MODELS["auto"]().fit(_table(X), WORDS),
    "pipeline": lambda: make_pipeline(FunctionTransformer(fp.softmax), fp.ConstantClassifier()).fit(X, y),
    "unfitted": lambda: fp.ConformalClassifier(fp.KNNClassifier(3), coverage=0.8),
    "distribution": lambda: fp.Distribution([[0.25, 0.75], [1, 0]], ["rain", "shine"]),
    "distribution-of-logits": lambda: fp.Distribution.from_logits([0, -2000], [True, False]),
    "report": lambda: fp.evaluate(
        {"tree": fitted("tree", X, y), "knn": fitted("knn", X, y)}, *blobs(30, seed=2)
    ),
    "calibrated-matrix": lambda: fp.CalibratedClassifier(fp.KNNClassifier(3), method="matrix").fit(X, WORDS),
    "calibrated-isotonic": lambda: fp.CalibratedClassifier(fp.KNNClassifier(3), method="isotonic").fit(
        X, y > 0
    ),
    "conformal-per-class": lambda: MODELS["conformal"]().set_params(per_class=True).fit(X, WORDS),
    "knn-forgetful": lambda: fitted("knn", X, y).forget([0, 7, 59]),
    "neighbors-transformer": lambda: fp.NeighborsTransformer(3).fit(X),
    "metric-learner": lambda: fp.MetricLearner(2).fit(X, y),
    "votes": lambda: fitted("knn", X, y).explain(QUERIES),
}


def stored_answers(thing, queries):
    """Return a list of arrays that says what a stored object holds."""
    if isinstance(thing, fp.Distribution):
        return [thing.probs, thing.log_probs, thing.classes]
    if isinstance(thing, fp.Report):
        return [np.array(list(thing)), np.array([[s.average_nll, s.accuracy] for s in thing.values()])]
    if isinstance(thing, fp.LogisticPath):
        return [thing.lams, thing.coef, thing.intercept, thing.classes]
    if isinstance(thing, fp.LogisticSummary):
        return [thing.coef, thing.std_error, np.array(thing.terms)]
    if isinstance(thing, tuple):
        return [thing.indices, thing.labels, thing.distances, thing.shares]
    if hasattr(thing, "kneighbors_graph"):
        return [thing.transform(queries).toarray()]
    if isinstance(thing, fp.MetricLearner):
        return [thing.transform(queries)]
    if list(getattr(thing, "feature_names_in_", ())) == ["kind", "size", "day"]:
        return [(getattr(thing, "transform", None) or thing.predict_proba)(_table(queries))]
    if hasattr(thing, "steps"):
        return [thing.predict_proba(queries)]
    if not hasattr(thing, "classes_") and not isinstance(thing, fp.NeighborIndex):
        return [np.array(repr(thing))]
    return answers(thing, queries)


INDEX_FILE_ROWS = np.sin(np.arange(600).reshape(200, 3) ** 2).round(3).astype(np.float32)


def index_for_a_file():
    """The index of samples/index-file-1, with every structure built although it is small."""
    with planner.force(strategy="kd-tree", group_repeats=True):
        index = fp.NeighborIndex(INDEX_FILE_ROWS, metric="cosine")
        index.add(INDEX_FILE_ROWS[:20])
        index.remove(np.arange(0, 220, 3))
        index.prepare()
    return index
