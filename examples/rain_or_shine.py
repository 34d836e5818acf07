"""Will it rain tomorrow? From a table with text columns and gaps to a verdict and a decision.

    python examples/rain_or_shine.py                      # a synthetic table
    python examples/rain_or_shine.py weather.csv --target RainTomorrow --drop Date RISK_MM

Drop every column that is not known when the forecast is made, such as tomorrow's rainfall.
"""

import argparse

import numpy as np
import pandas as pd
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import fastprob as fp


def synthetic_weather(days=3000):
    """Invent days on which damp air, low pressure and a west wind bring rain."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {
            "town": rng.choice(["Harbour", "Plains", "Ridge"], days),
            "wind": rng.choice(["N", "E", "S", "W"], days),
            "humidity": 100 * rng.beta(4, 3, days),
            "pressure": rng.normal(1015, 7, days),
            "temperature": rng.normal(20, 6, days),
        }
    )
    score = (table.humidity - 75) / 12 - (table.pressure - 1015) / 8
    score += (table.wind == "W") - 1.0 * (table.town == "Plains")
    table["tomorrow"] = np.where(score + rng.logistic(size=days) > 0, "rain", "shine")
    return table.mask(rng.random(table.shape) < 0.03)


def with_features(classifier):
    """Fill and scale the numbers, and give each value of a text column a column of its own."""
    numbers = make_pipeline(SimpleImputer(add_indicator=True, keep_empty_features=True), StandardScaler())
    text = OneHotEncoder(handle_unknown="ignore", sparse_output=False, max_categories=60)
    features = make_column_transformer(
        (numbers, make_column_selector(dtype_include="number")), remainder=text
    )
    return make_pipeline(features, classifier)


parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
parser.add_argument("csv", nargs="?", help="your own table")
parser.add_argument("--target", default="tomorrow", help="the column to predict")
parser.add_argument("--drop", nargs="*", default=[], help="columns to leave out")
options = parser.parse_args()

print(f"Data: {options.csv or 'a synthetic table, not real weather'}\n")
table = pd.read_csv(options.csv) if options.csv else synthetic_weather()
table = table.drop(columns=options.drop).dropna(subset=options.target)
X, X_test, y, y_test = train_test_split(
    table.drop(columns=options.target), table[options.target], random_state=0
)

classifiers = {
    "constant": fp.ConstantClassifier(),
    "kNN": fp.KNNClassifier(),
    "tree": fp.TreeClassifier(),
    "logistic": fp.LogisticRegression(),
}
models = {name: with_features(classifier).fit(X, y) for name, classifier in classifiers.items()}
report = fp.evaluate(models, X_test, y_test)
print(report)

# Being caught in the rain is worse than carrying an umbrella, so the likeliest label is not the best choice.
p = fp.predict_distribution(models[report.best], X_test)
rare = y.value_counts().idxmin()
costs = (1 - np.eye(len(p.classes))) * np.where(p.classes == rare, 5, 1)[:, None]
print(f"\nIf missing {rare!r} costs 5 and any other mistake 1, {report.best} pays on average:")
for rule, choice in {"the likeliest label": p.mode(), "the least expected cost": p.decide(costs)}.items():
    cost = np.mean((choice != y_test) * np.where(y_test == rare, 5, 1))
    print(f"  {cost:.3f} by choosing {rule}")
