"""Pictures of models and their predictions, drawn with matplotlib (the `plot` extra).

Each function draws on `ax`, or on a new figure, and returns the axes. `html_report` makes a page of them.
"""

from fastprob.plot._curves import learning_curve, rank_accuracy, tuning_curve
from fastprob.plot._explain import contributions, importances
from fastprob.plot._map import probability_map
from fastprob.plot._page import html_report
from fastprob.plot._path import coefficient_path
from fastprob.plot._reports import coverage, loss_split, reliability
from fastprob.plot._tree import tree

__all__ = [
    "coefficient_path",
    "contributions",
    "coverage",
    "html_report",
    "importances",
    "learning_curve",
    "loss_split",
    "probability_map",
    "rank_accuracy",
    "reliability",
    "tree",
    "tuning_curve",
]
