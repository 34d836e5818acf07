"""Audit another library's stored predictions, repair them, and write one HTML report.

    python examples/audit.py    # a forest of scikit-learn, on synthetic loans
    python examples/audit.py predictions.csv --target outcome --out audit.html

Beside the true labels, the file has a column of probabilities named after each label. For two classes one
column will do: that of the later label in sorted order. Its rows must be new to the model.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.ensemble import RandomForestClassifier
from sklearn.model_selection import train_test_split

import fastprob as fp


def stored_predictions(loans=12_000):
    """Invent loans, and train a forest on as many defaults as repayments, which biases its risks."""
    rng = np.random.default_rng(0)
    X = rng.standard_normal((loans, 6))
    risk = 1.4 * X[:, 0] - X[:, 1] + 0.7 * X[:, 2] * X[:, 3] - 2.6
    defaults = risk + rng.logistic(size=loans) > 0
    y, old = np.where(defaults, "written off", "repaid"), np.arange(loans) < loans // 3
    training = old & (defaults | (rng.random(loans) < defaults.mean()))
    forest = RandomForestClassifier(50, random_state=0).fit(X[training], y[training])
    return pd.DataFrame(forest.predict_proba(X[~old]), columns=forest.classes_).assign(outcome=y[~old])


parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
parser.add_argument("csv", nargs="?", help="your own predictions")
parser.add_argument("--target", default="outcome", help="the column of true labels")
parser.add_argument("--drop", nargs="*", default=[], help="columns that are not probabilities")
parser.add_argument("--coverage", type=float, default=0.9, help="how often a set should hold the truth")
parser.add_argument("--out", default="audit.html", help="the page to write")
options = parser.parse_args()

table = (pd.read_csv(options.csv) if options.csv else stored_predictions()).dropna(subset=options.target)
stored = table.drop(columns=[options.target, *options.drop])
# Half of the rows teach the repair, and the other half judges it.
p, p_test, y, y_test = train_test_split(stored, table[options.target], test_size=0.5, random_state=0)

models = {
    # Both also give sets of labels. Without a model inside, this one leaves the probabilities as they are.
    "stored": fp.ConformalClassifier(coverage=options.coverage).fit(p, y),
    "repaired": fp.ConformalClassifier(
        fp.Calibrator(), coverage=options.coverage, per_class=True, calibration_size=0.4
    ).fit(p, y),
}
report = fp.evaluate(models, p_test, y_test)
print(report)

source = Path(options.csv).name if options.csv else "a random forest of scikit-learn, on synthetic loans"
fp.plot.html_report(
    report,
    options.out,
    description=f"The predictions are from {source}. {len(y):,} rows taught the repair, and {len(y_test):,} "
    "others are judged here.\n\n"
    "'stored' is the predictions as they came, and 'repaired' is the same after recalibration. Each also "
    "answers with a set of labels: those whose probability reaches a threshold. 'stored' has one threshold, "
    "and 'repaired' has one for each class.",
)
print(f"\nWrote {options.out}")
