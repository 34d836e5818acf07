"""Will it rain tomorrow? From a table with text, dates and gaps to a verdict, a decision and the reasons.

    python examples/rain_or_shine.py                      # a synthetic table
    python examples/rain_or_shine.py weather.csv --target RainTomorrow --dates Date --drop RISK_MM

Drop every column that is not known when the forecast is made, such as tomorrow's rainfall.
"""

import argparse

import numpy as np
import pandas as pd
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline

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


parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
parser.add_argument("csv", nargs="?", help="your own table")
parser.add_argument("--target", default="tomorrow", help="the column to predict")
parser.add_argument("--drop", nargs="*", default=[], help="columns to leave out")
parser.add_argument("--dates", nargs="*", default=[], help="columns that hold dates")
parser.add_argument("--plot", help="a file for a picture of what each column contributes")
options = parser.parse_args()

print(f"Data: {options.csv or 'a synthetic table, not real weather'}\n")
table = pd.read_csv(options.csv, parse_dates=options.dates) if options.csv else synthetic_weather()
table = table.drop(columns=options.drop).dropna(subset=options.target)
X, X_test, y, y_test = train_test_split(
    table.drop(columns=options.target), table[options.target], random_state=0
)

models = {
    "constant": make_pipeline(fp.TableEncoder(), fp.ConstantClassifier()),
    "logistic": make_pipeline(fp.TableEncoder(), fp.LogisticRegression()),
    "tree": fp.TreeClassifier(),
    "boosted": fp.BoostedTreesClassifier(),
}
for model in models.values():
    model.fit(X, y)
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

print(f"\nThe top of the tree:\n{models['tree'].to_text(max_depth=2)}")

boosted, row = models["boosted"], X_test[:1]
label, parts = boosted.classes_[-1], boosted.contributions(row)[0]
parts = (parts if parts.ndim == 1 else parts[-1])[:-1]
print(f"\nBoosting gives the first test row {boosted.predict_proba(row)[0, -1]:.1%} for {label}, moved")
for column in np.argsort(-abs(parts))[:5]:
    print(f"  {parts[column]:+.2f} by {X.columns[column]} = {row.iat[0, column]}")
if options.plot:
    fp.plot.contributions(boosted, X_test).figure.savefig(options.plot)
