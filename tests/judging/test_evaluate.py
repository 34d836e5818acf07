"""`evaluate`, and the functions that read any library's model."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from sklearn.datasets import make_blobs
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression, Ridge, RidgeClassifier
from sklearn.model_selection import FixedThresholdClassifier, GridSearchCV
from sklearn.multiclass import OutputCodeClassifier
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

import fastprob as fp

X, CODES = make_blobs(200, centers=4, cluster_std=2.5, random_state=0)
Y = np.array(["ant", "bee", "cat", "dog"])[CODES]


@pytest.mark.parametrize(
    "model",
    [
        KNeighborsClassifier(4),
        GaussianNB(),
        RidgeClassifier(),
        SVC(),
        make_pipeline(StandardScaler(), "passthrough", fp.ConstantClassifier()),
        GridSearchCV(make_pipeline(StandardScaler(), LogisticRegression()), {}, cv=2),
    ],
    ids=lambda model: type(model).__name__,
)
@pytest.mark.parametrize("y", [Y, CODES > 1], ids=["text", "boolean"])
def test_any_model(model, y):
    model.fit(X, y)
    p, lists = fp.predict_distribution(model, X), fp.predict_list(model, X, len(model.classes_))
    assert_array_equal(lists[:, 0], model.predict(X))
    assert_array_equal(np.sort(lists), np.tile(model.classes_, (200, 1)))
    if hasattr(model, "predict_proba"):
        assert_allclose(p.probs, model.predict_proba(X))
        assert (np.diff([p(column) for column in lists.T], axis=0) <= 0).all()
    else:
        assert_array_equal(p(model.predict(X)), 1)


def test_a_pipeline_keeps_the_models_own_tie_order():
    model = make_pipeline(StandardScaler(), fp.ConstantClassifier(smoothing=1)).fit(X[:6], list("abbccc"))
    assert fp.predict_list(model, X[:1], 3).tolist() == [list("acb")]


def test_a_list_starts_with_predict_whatever_the_threshold():
    model = FixedThresholdClassifier(GaussianNB(), threshold=0.1).fit(X, CODES > 1)
    assert_array_equal(fp.predict_list(model, X, 2)[:, 0], model.predict(X))


@pytest.mark.parametrize("model", [OutputCodeClassifier(GaussianNB()), SVC(decision_function_shape="ovo")])
def test_a_model_without_class_scores_has_lists_of_one(model):
    with pytest.raises(ValueError, match="k must be 1"):
        fp.predict_list(model.fit(X, Y), X, 2)
    assert_allclose(fp.evaluate({"m": model}, X, Y)["m"].rank_accuracy, [model.score(X, Y)])


@pytest.fixture(scope="module")
def models():
    made = {"ridge": RidgeClassifier(), "constant": fp.ConstantClassifier(), "bayes": GaussianNB()}
    return {name: model.fit(X, Y) for name, model in made.items()}


def test_scores(models):
    report = fp.evaluate(models, X, Y)
    scores, p = report["bayes"], fp.predict_distribution(models["bayes"], X)
    for name in "average_nll", "perplexity", "brier_score", "calibration_error":
        assert_allclose(getattr(scores, name), getattr(fp.metrics, name)(Y, p))
    assert_allclose(scores.standard_error, stats.sem(p.log_prob(Y)))
    assert_allclose(scores.gain, np.log(4) - scores.average_nll)
    assert_allclose(scores.accuracy, models["bayes"].score(X, Y))
    assert_allclose(scores.rank_accuracy, fp.metrics.rank_accuracy(Y, p))
    assert_allclose(scores.list_score, fp.metrics.list_score(Y, p))
    assert scores.predict_seconds > 0
    assert np.isnan(report["ridge"].average_nll)


def test_the_comparison_is_paired(models):
    pair = {"bayes": models["bayes"], "logistic": LogisticRegression(C=0.01).fit(X, Y)}
    report = fp.evaluate(pair, X, Y)
    differences = np.subtract(*(fp.predict_distribution(model, X).log_prob(Y) for model in pair.values()))
    assert (report.best, report["bayes"].behind_best) == ("bayes", 0)
    assert_allclose(report["logistic"].behind_best, differences.mean())
    assert_allclose(report["logistic"].behind_best_error, stats.sem(differences))


def test_zero_weights_remove_rows(models):
    reports = (
        fp.evaluate(models, X, Y, sample_weight=np.arange(200) % 2),
        fp.evaluate(models, X[1::2], Y[1::2]),
    )
    assert_allclose(*(report.to_frame().drop(columns="predict_seconds") for report in reports), atol=1e-12)


def test_the_table_is_aligned_with_the_best_first(models):
    *lines, _ = str(fp.evaluate(models, X, Y)).splitlines()
    assert [line.split()[0] for line in lines] == ["model", "bayes", "constant", "ridge"]
    assert len(set(map(len, lines))) == 1


def test_names_are_escaped(models):
    page = fp.evaluate({"<b>&": models["bayes"]}, X, Y)._repr_html_()
    assert "&lt;b&gt;&amp;" in page
    assert "<b>" not in page


def test_a_lone_model_is_named_after_its_class():
    assert list(fp.evaluate(make_pipeline(StandardScaler(), GaussianNB()).fit(X, Y), X, Y)) == ["GaussianNB"]


def test_a_label_seen_only_in_the_test_rows(models):
    with pytest.warns(UserWarning, match="'bayes' never saw: 'eel'"):
        report = fp.evaluate({"bayes": models["bayes"]}, X, ["eel", *Y[1:]])
    assert (report.best, report["bayes"].average_nll) == (None, np.inf)
    assert "inf" in str(report)
    with pytest.warns(UserWarning, match="'RidgeClassifier' never saw: 'eel'"):
        fp.evaluate(models["ridge"], X, ["eel", *Y[1:]])


def test_mistakes_name_the_model():
    with pytest.raises(NotFittedError, match="evaluating the model 'mine'"):
        fp.evaluate({"mine": fp.ConstantClassifier()}, X, Y)
    with pytest.raises(ValueError, match="must be a classifier"):
        fp.evaluate(Ridge().fit(X, CODES), X, CODES)
    with pytest.raises(ValueError, match="y has 199 labels, but X has 200 rows"):
        fp.evaluate(GaussianNB().fit(X, Y), X, Y[1:])
