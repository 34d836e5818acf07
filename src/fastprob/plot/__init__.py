"""Pictures of models and their predictions, drawn with matplotlib (the `plot` extra).

Each function draws on `ax`, or on a new figure, and returns the axes.
"""

from fastprob.plot._curves import learning_curve, rank_accuracy, reliability, tuning_curve
from fastprob.plot._explain import contributions, importances
from fastprob.plot._map import probability_map
from fastprob.plot._tree import tree

__all__ = [
    "contributions",
    "importances",
    "learning_curve",
    "probability_map",
    "rank_accuracy",
    "reliability",
    "tree",
    "tuning_curve",
]
