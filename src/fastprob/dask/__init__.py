"""The same models for rows that are spread over Dask's workers, with the same answers.

They use the active `distributed.Client`, or Dask's local scheduler without one.
"""

from fastprob.dask._boosting import BoostedTreesClassifier
from fastprob.dask._evaluate import evaluate
from fastprob.dask._knn import KNNClassifier, SoftKNNClassifier
from fastprob.dask._linear import LogisticRegression
from fastprob.dask._metrics import average_nll

__all__ = [
    "BoostedTreesClassifier",
    "KNNClassifier",
    "LogisticRegression",
    "SoftKNNClassifier",
    "average_nll",
    "evaluate",
]
