"""Stored predictions in reports, the scores of one label, coverage, and the HTML page."""

import re
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from sklearn.metrics import roc_auc_score

import fastprob as fp
from fastprob import metrics

rng = np.random.default_rng(0)
RISK = rng.beta(1, 4, 20_000)
HAPPENED = rng.random(20_000) < RISK
P, Y, WEIGHTS = rng.dirichlet(np.ones(3), 200), rng.integers(3, size=200), rng.integers(4, size=200)


def test_a_labels_calibration_sees_a_risk_that_is_too_low():
    gap = HAPPENED.mean() - RISK.mean() / 3
    assert_allclose(metrics.calibration_error(HAPPENED, RISK / 3, label=True), gap)
    scores = fp.evaluate(RISK / 3, None, HAPPENED)["predictions"]
    assert scores.label is True
    assert_allclose(scores.calibration_error, gap)
    with pytest.raises(ValueError, match="label must be one of the classes"):
        metrics.calibration_error(HAPPENED, RISK, label="yes")


@pytest.mark.parametrize("weights", [None, WEIGHTS * 0.3])
def test_roc_auc_with_ties(weights):
    tied = P[:, 0].round(1)
    wanted = roc_auc_score(Y == 0, tied, sample_weight=weights)
    assert_allclose(metrics.roc_auc(Y == 0, tied, sample_weight=weights), wanted)
    assert_allclose(fp.evaluate({"a": tied}, None, Y == 0, sample_weight=weights)["a"].roc_auc, wanted)
    by_class = [roc_auc_score(k == Y, P[:, k], sample_weight=weights) for k in range(3)]
    assert_allclose(metrics.roc_auc(Y, P, label=1, sample_weight=weights), by_class[1])
    assert_allclose(metrics.roc_auc(Y, P, sample_weight=weights), np.mean(by_class))


def test_roc_auc_needs_both_kinds_of_row():
    with pytest.raises(ValueError, match="rows with the label and rows without"):
        metrics.roc_auc([True, True], [0.2, 0.7])


def test_coverage_of_each_form_of_sets():
    y, mask = list("aabc"), np.array([[1, 1, 0], [0, 0, 0], [0, 1, 1], [1, 0, 0]], bool)
    table = pd.DataFrame(mask[:, ::-1], columns=list("cba"))
    for sets in mask, mask.astype(int), table, [{"a", "b"}, set(), {"b", "c"}, {"a"}]:
        assert metrics.coverage(y, sets) == 0.5
        assert metrics.coverage(y, sets, sample_weight=[3, 1, 0, 0]) == 0.75
    assert_array_equal(metrics.coverage(y, mask, per_class=True), [0.5, 1, 0])
    by_class = metrics.coverage(y[:3], mask[:3], classes=list("abc"), per_class=True)
    assert_array_equal(by_class, [0.5, 1, np.nan])


def test_stored_predictions_score_as_their_model():
    model = fp.LogisticRegression(0.1).fit(P, Y)
    p = model.predict_distribution(P)
    forms = {
        "model": model,
        "p": p,
        "array": p.probs,
        "table": pd.DataFrame(p.probs),
        "list": p.probs.tolist(),
    }
    frame = fp.evaluate(forms, P, Y, sample_weight=WEIGHTS).to_frame().drop(columns="predict_seconds")
    assert_allclose(frame, np.tile(frame.iloc[0], (5, 1)), atol=1e-9)
    with pytest.raises(ValueError, match="X is None"):
        fp.evaluate(forms, None, Y)


def test_the_split_of_the_loss():
    bold = fp.sigmoid(2 * fp.logit(RISK) + 1)
    report = fp.evaluate({"true": RISK, "bold": bold}, None, HAPPENED)
    assert 0 <= report["true"].calibration_loss < 2e-4
    assert_allclose(report["bold"].refinement_loss, report["true"].average_nll, atol=2e-4)
    assert_allclose(report["bold"].calibration_loss, report["bold"].behind_best, atol=2e-4)


def test_an_infinite_loss_is_explained():
    report = fp.evaluate({"forest": np.r_[1.0, RISK[1:4000]]}, None, np.r_[False, HAPPENED[1:4000]])
    assert "forest: 1 of 4,000 rows gave its label probability 0" in str(report)
    assert "Calibrator" in report._repr_html_()
    assert report["forest"].refinement_loss < report.constant_nll


def test_a_report_has_the_coverage_of_each_class():
    model = fp.ConformalClassifier().fit(RISK, HAPPENED)
    report, sets = fp.evaluate({"sets": model}, RISK, HAPPENED), model.predict_set(RISK)
    by_class = metrics.coverage(HAPPENED, sets, per_class=True)
    assert_allclose(list(report["sets"].coverage_by_class.values()), by_class)
    assert_allclose(report["sets"].set_size, sets.sum(axis=1).mean())
    assert f"By class: True {by_class[1]:.1%}, False" in str(report)
    assert_allclose(fp.plot.coverage(report, ax=Figure().subplots()).lines[0].get_xdata(), sorted(by_class))


@pytest.mark.parametrize("n_rows", [150, 2000, 20_000])
def test_a_true_models_reliability_curve_has_no_zigzag(n_rows):
    ax = fp.plot.reliability(HAPPENED[:n_rows], RISK[:n_rows], ax=Figure().subplots())
    heights = ax.lines[-1].get_ydata()
    assert len(heights) > 1
    assert (np.diff(heights) > 0).all()
    assert ax.get_xlabel() == "Probability of True"


def test_the_reliability_intervals_are_wilsons():
    ax = fp.plot.reliability(HAPPENED[:90], RISK[:90], bins=1, ax=Figure().subplots())
    wanted = stats.binomtest(HAPPENED[:90].sum(), 90).proportion_ci(method="wilson")
    assert_allclose(ax.collections[0].get_segments()[0][:, 1], wanted)


def test_the_page_keeps_names_and_labels_as_text(tmp_path):
    text = '<script>"&$\\x{$'
    y = np.array(["</li>", text])[HAPPENED[:500] * 1]
    report = fp.evaluate({text: fp.ConformalClassifier().fit(RISK[:500] / 3, y)}, RISK[:500] / 3, y)
    page = fp.plot.html_report(report, tmp_path / "page.html", title=text, description=text)
    assert (tmp_path / "page.html").read_text(encoding="utf-8") == page
    tags, words, parser = [], [], HTMLParser()
    parser.handle_starttag, parser.handle_data = lambda tag, _: tags.append(tag), words.append
    parser.feed(page)
    assert "script" not in tags
    assert words.count(text) == 4  # The title, the heading, the description and the table.
    assert re.findall(r'src="(\w+):', page) == ["data"] * 3


def test_a_table_of_one_column():
    y = np.where(HAPPENED, "yes", "no")
    assert metrics.average_nll(y, pd.DataFrame({"risk": RISK})) == metrics.average_nll(y, RISK)
    with pytest.warns(UserWarning, match="named 'no', but one column is read as the probability of 'yes'"):
        metrics.average_nll(y, pd.Series(1 - RISK, name="no"))
