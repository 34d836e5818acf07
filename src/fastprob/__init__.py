"""Fast, exact probabilistic classification on the CPU."""

from importlib import import_module as _import_module
from typing import TYPE_CHECKING

from fastprob import metrics
from fastprob._index import NeighborIndex
from fastprob._judging.any_model import predict_distribution, predict_list
from fastprob._judging.distribution import Distribution
from fastprob._judging.evaluate import evaluate
from fastprob._judging.report import Report, Scores
from fastprob._kernels import (
    binary_cross_entropy_grad,
    binary_cross_entropy_loss,
    cross_entropy_grad,
    cross_entropy_loss,
    linear_cross_entropy_grad,
    linear_cross_entropy_loss,
    log_sigmoid,
    log_softmax,
    logit,
    logsumexp,
    sample,
    sigmoid,
    softmax,
    softmax_entropy,
    top_k,
)
from fastprob._runtime import get_num_threads, set_num_threads, show_config
from fastprob._storage import aliases as _aliases

__version__ = "0.2.0"

__all__ = [
    "AutoClassifier",
    "BoostedTreesClassifier",
    "CalibratedClassifier",
    "Calibrator",
    "ConformalClassifier",
    "ConstantClassifier",
    "Distribution",
    "EmbeddingClassifier",
    "KNNClassifier",
    "LogisticPath",
    "LogisticRegression",
    "LogisticSummary",
    "MLPClassifier",
    "MetricLearner",
    "NeighborIndex",
    "NeighborsTransformer",
    "Report",
    "Scores",
    "SoftKNNClassifier",
    "TableEncoder",
    "TreeClassifier",
    "Votes",
    "binary_cross_entropy_grad",
    "binary_cross_entropy_loss",
    "cross_entropy_grad",
    "cross_entropy_loss",
    "evaluate",
    "get_num_threads",
    "linear_cross_entropy_grad",
    "linear_cross_entropy_loss",
    "log_sigmoid",
    "log_softmax",
    "logistic_path",
    "logit",
    "logsumexp",
    "metrics",
    "predict_distribution",
    "predict_list",
    "sample",
    "set_num_threads",
    "show_config",
    "sigmoid",
    "softmax",
    "softmax_entropy",
    "top_k",
]

# These need SciPy and scikit-learn, which take a second to import, so they load on first use.
_LAZY_NAMES = {
    "AutoClassifier": "_auto.classifier",
    "BoostedTreesClassifier": "_models.boosting.classifier",
    "CalibratedClassifier": "_models.calibration.classifier",
    "Calibrator": "_models.calibration.calibrator",
    "ConformalClassifier": "_models.lists.conformal",
    "ConstantClassifier": "_models.constant",
    "EmbeddingClassifier": "_models.lists.embedding",
    "KNNClassifier": "_models.knn",
    "LogisticPath": "_models.linear",
    "LogisticRegression": "_models.linear",
    "LogisticSummary": "_models.linear",
    "MLPClassifier": "_models.mlp.classifier",
    "MetricLearner": "_models.knn",
    "NeighborsTransformer": "_models.knn",
    "SoftKNNClassifier": "_models.knn",
    "TableEncoder": "_models.encoder.transformer",
    "TreeClassifier": "_models.tree.classifier",
    "Votes": "_models.knn",
    "logistic_path": "_models.linear",
}
# Submodules that need an optional package.
_EXTRAS = ("dask", "plot", "torch")

# A pickle names a function by its module, which must be this one. Each class sets its own.
for _name in __all__:
    if callable(globals().get(_name)):
        globals()[_name].__module__ = __name__
_aliases.install()

if TYPE_CHECKING:
    from fastprob import dask as dask
    from fastprob import plot as plot
    from fastprob import torch as torch
    from fastprob._auto.classifier import AutoClassifier
    from fastprob._models.boosting.classifier import BoostedTreesClassifier
    from fastprob._models.calibration.calibrator import Calibrator
    from fastprob._models.calibration.classifier import CalibratedClassifier
    from fastprob._models.constant import ConstantClassifier
    from fastprob._models.encoder.transformer import TableEncoder
    from fastprob._models.knn import (
        KNNClassifier,
        MetricLearner,
        NeighborsTransformer,
        SoftKNNClassifier,
        Votes,
    )
    from fastprob._models.linear import LogisticPath, LogisticRegression, LogisticSummary, logistic_path
    from fastprob._models.lists.conformal import ConformalClassifier
    from fastprob._models.lists.embedding import EmbeddingClassifier
    from fastprob._models.mlp.classifier import MLPClassifier
    from fastprob._models.tree.classifier import TreeClassifier
else:  # Hidden from type checkers, which would otherwise accept any name.

    def __getattr__(name: str) -> object:
        if name in _EXTRAS:
            return _import_module(f"fastprob.{name}")
        if name not in _LAZY_NAMES:
            raise AttributeError(f"module 'fastprob' has no attribute {name!r}")
        globals()[name] = value = getattr(_import_module(f"fastprob.{_LAZY_NAMES[name]}"), name)
        return value


def __dir__() -> list[str]:
    return sorted(__all__)
