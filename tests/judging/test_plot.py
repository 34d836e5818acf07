from itertools import combinations

import matplotlib as mpl
import numpy as np
import pandas as pd
import polars as pl
import pytest
from matplotlib import pyplot
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.compose import make_column_transformer
from sklearn.datasets import make_blobs
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import fastprob as fp

mpl.use("agg")
X, Y = make_blobs(150, centers=3, cluster_std=1.5, random_state=0)
MODEL = GaussianNB().fit(X, Y)
P = fp.predict_distribution(MODEL, X)
NOT_MATH = r"_$\nonsense{$"


@pytest.fixture
def ax():
    return FigureCanvasAgg(Figure(dpi=50)).figure.subplots()


def drawn_text(ax):
    ax.figure.canvas.draw()
    return [text.get_text() for text in ax.figure.findobj(mpl.text.Text)]


def test_reliability(ax):
    assert fp.plot.reliability(Y, P, bins=1, ax=ax) is ax
    assert_allclose(ax.lines[-1].get_xydata(), [[P.probs.max(axis=1).mean(), MODEL.score(X, Y)]])


def test_rank_accuracy(ax):
    fp.plot.rank_accuracy(Y, P.top(3), ax=ax)
    assert_array_equal(ax.lines[0].get_data(), [[1, 2, 3], fp.metrics.rank_accuracy(Y, P)])


@pytest.mark.parametrize("plot", [fp.plot.reliability, fp.plot.rank_accuracy])
def test_a_report_draws_the_same_as_a_dict(plot, ax):
    plot(fp.evaluate({NOT_MATH: MODEL}, X, Y), ax=ax)
    assert NOT_MATH in drawn_text(ax)
    other = plot(Y, {NOT_MATH: P})
    pyplot.close(other.figure)
    assert_allclose(ax.lines[-1].get_xydata(), other.lines[-1].get_xydata())


def test_tuning_curve(ax):
    model = make_pipeline(StandardScaler(), fp.TreeClassifier()).fit(X, Y)
    curve, chosen = fp.plot.tuning_curve(model, ax=ax).lines
    assert ax.get_xlabel() == "shrinkage"
    assert min(curve.get_ydata()) == model[-1].tuning_curve_["average_nll"].min()
    assert chosen.get_xdata()[0] == model[-1].shrinkage_


def test_the_map_shows_the_probability_at_each_point(ax):
    mesh = fp.plot.probability_map(MODEL, X, features=(1, 0), label=2, resolution=6, ax=ax).collections[0]
    corners = mesh.get_coordinates()
    centres = (corners[1:, 1:] + corners[:-1, :-1]).reshape(-1, 2) / 2
    assert_allclose(mesh.get_array().ravel(), MODEL.predict_proba(centres[:, ::-1])[:, 2])


@pytest.mark.parametrize("table", [pd.DataFrame, pl.DataFrame])
def test_the_map_of_a_table_with_text_and_gaps(table, ax):
    rows = table({"town": ["a", "b", "b"] * 50, NOT_MATH: X[:, 0], "v": X[:, 1], "w": [None, 1, 2] * 50})
    labels = np.array([NOT_MATH, "b", "c"])[Y]
    encoder = OneHotEncoder(sparse_output=False)  # scikit-learn 1.6 cannot join sparse and Polars columns.
    features = make_column_transformer((encoder, ["town"]), ("passthrough", [NOT_MATH, "v", "w"]))
    model = make_pipeline(features, fp.TreeClassifier()).fit(rows, labels)
    fp.plot.probability_map(model, rows, labels, features=(NOT_MATH, "v"), resolution=5, ax=ax)
    assert drawn_text(ax).count(NOT_MATH) == 2
    assert len(ax.collections[1].get_offsets()) == 150


def test_tree_text(ax):
    model = fp.TreeClassifier(shrinkage=0).fit(pd.DataFrame({NOT_MATH: [0, 1, 2]}), list("aab"))
    assert {f"a: 66.7%\nn = 3\n{NOT_MATH} <= 1.5?", "b: 100.0%\nn = 1"} < set(
        drawn_text(fp.plot.tree(model, ax=ax))
    )


def test_tree_boxes_do_not_overlap():
    table = pd.DataFrame(X, columns=["a rather long name for a feature", "v"])
    ax = fp.plot.tree(make_pipeline(StandardScaler(), fp.TreeClassifier()).fit(table, Y))
    assert any("a rather long name" in text for text in drawn_text(ax))
    boxes = [text.get_window_extent() for text in ax.texts]
    pyplot.close(ax.figure)
    assert not any(a.overlaps(b) for a, b in combinations(boxes, 2))


@pytest.mark.parametrize(
    ("plot", "message"),
    [
        (lambda: fp.plot.reliability(Y), "p is required"),
        (lambda: fp.plot.tuning_curve(fp.TreeClassifier(shrinkage=1).fit(X, Y)), "tuned nothing"),
        (lambda: fp.plot.tree(MODEL), "TreeClassifier"),
        (lambda: fp.plot.probability_map(MODEL, X, features=(0, 0)), "two different columns"),
        (lambda: fp.plot.probability_map(MODEL, X, features=(0, "age")), "no such column"),
        (lambda: fp.plot.probability_map(MODEL, X, label=7, resolution=2), "label must be"),
    ],
)
def test_mistakes_leave_no_figure(plot, message):
    with pytest.raises((TypeError, ValueError), match=message):
        plot()
    assert not pyplot.get_fignums()


ORDERS = pd.DataFrame(
    {
        "price": np.where(np.arange(150) % 9, X[:, 0], np.nan),
        NOT_MATH: np.array(["Bern", NOT_MATH, "Oslo"])[Y],
        "day": pd.date_range("2024-03-01", periods=150),
    }
)


def test_a_tree_names_categories(ax):
    fp.plot.tree(fp.TreeClassifier(shrinkage=0).fit(ORDERS, Y == 2), ax=ax)
    assert any(f"{NOT_MATH} in {{Oslo}}?" in text for text in drawn_text(ax))


def test_importances_are_sorted_and_the_rest_is_added_up(ax):
    model = fp.TreeClassifier(shrinkage=0).fit(ORDERS, np.where(np.arange(150) % 7, Y, 0))
    fp.plot.importances(model, max_features=2, ax=ax)
    top = model.feature_importances_[1]
    assert_allclose([bar.get_width() for bar in ax.patches], [top, 1 - top])
    assert {NOT_MATH, "2 other columns"} <= set(drawn_text(ax))
    with pytest.raises(TypeError, match="GaussianNB has no feature_importances_"):
        fp.plot.importances(MODEL, ax=ax)


@pytest.mark.parametrize(("labels", "label"), [(Y == 2, True), (Y == 2, False), (Y, 1)])
def test_contributions_of_one_row(ax, labels, label):
    model = fp.BoostedTreesClassifier(10, early_stopping=False).fit(ORDERS, labels)
    fp.plot.contributions(model, ORDERS[:1], label=label, ax=ax)
    parts = model.contributions(ORDERS[:1])[0]
    parts = parts[1] if parts.ndim == 2 else parts if label else -parts
    assert_allclose([bar.get_width() for bar in ax.patches], sorted(parts[:-1], key=abs, reverse=True))
    assert {"price = (missing)", "day = 2024-03-01", f"{NOT_MATH} = {ORDERS.iat[0, 1]}"} <= set(
        drawn_text(ax)
    )


def test_contributions_of_many_rows(ax):
    model = fp.BoostedTreesClassifier(10, early_stopping=False).fit(ORDERS, Y == 2)
    fp.plot.contributions(model, pl.from_pandas(ORDERS), ax=ax)
    assert_allclose(ax.collections[0].get_offsets()[::3, 0], model.contributions(ORDERS)[:, 1])
    assert NOT_MATH in drawn_text(ax)
    with pytest.raises(ValueError, match="label must be one of"):
        fp.plot.contributions(model, ORDERS, label="late", ax=ax)


def test_learning_curve(ax):
    model = fp.BoostedTreesClassifier(15).fit(ORDERS, Y)
    assert_array_equal(
        fp.plot.learning_curve(model, ax=ax).lines[0].get_ydata(), model.tuning_curve_["average_nll"]
    )
    with pytest.raises(ValueError, match="no learning curve"):
        fp.plot.learning_curve(MODEL, ax=ax)


def test_a_penalty_has_a_log_axis(ax):
    assert fp.plot.tuning_curve(fp.LogisticRegression().fit(X, Y), ax=ax).get_xscale() == "log"


def test_no_class_is_painted_on_top(ax):
    rows, labels = np.random.default_rng(0).random((4000, 2)), np.arange(4000) >= 3000
    fp.plot.probability_map(GaussianNB().fit(rows, labels), rows, labels, resolution=2, ax=ax)
    colors = ax.collections[1].get_facecolors()[-400:, :3]
    assert (colors == mpl.colors.to_rgb("tab:orange")).all(axis=1).mean() == pytest.approx(0.25, abs=0.06)
