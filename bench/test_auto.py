"""Default against default on raw tables: the time of a fit, and the test loss."""

from functools import cache, partial

import pytest
from peers import libraries
from real_data import frame
from sklearn.model_selection import train_test_split

import fastprob as fp

# The package, the table and its label.
TABLES = {
    "diabetes": ("r-cran-mlbench", "PimaIndiansDiabetes2", "diabetes"),  # numbers with gaps
    "spam": ("r-cran-kernlab", "spam", "type"),
    "income": ("r-cran-kernlab", "income", "INCOME"),  # categories with gaps
    "letter": ("r-cran-mlbench", "LetterRecognition", "lettr"),
}


@cache
def split(name):
    """Return the training and the test rows, then their labels. A quarter is for the test."""
    package, table, label = TABLES[name]
    X = frame(package, table)
    y = X.pop(label).cat.codes.to_numpy(int)
    if name == "income":
        y = (y >= 6).astype(int)  # $40,000 or more
    return train_test_split(X, y, test_size=0.25, stratify=y, random_state=0)


def categories_as_text(X):
    """CatBoost refuses a gap among categories."""
    return X.assign(**{name: X[name].astype(object).fillna("none") for name in X.select_dtypes("category")})


@libraries("fastprob", "catboost", "lightgbm")
@pytest.mark.parametrize("name", TABLES)
def test_defaults(race, benchmark, library, name):
    X, queries, y, truth = split(name)
    model = fp.AutoClassifier()
    if library == "catboost":
        from catboost import CatBoostClassifier

        categories = list(X.select_dtypes("category"))
        model = CatBoostClassifier(verbose=0, allow_writing_files=False, cat_features=categories)
        X, queries = categories_as_text(X), categories_as_text(queries)
    elif library == "lightgbm":
        from lightgbm import LGBMClassifier

        model = LGBMClassifier(verbose=-1)
    job = f"auto defaults: {name} {len(X)}x{X.shape[1]}, {y.max() + 1} classes"
    race(job, partial(model.fit, X, y), rounds=1, rows=len(X))
    benchmark.extra_info["loss"] = float(fp.metrics.average_nll(truth, model.predict_proba(queries)))
