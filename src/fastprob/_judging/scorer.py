"""The log-likelihood as a scikit-learn scorer. Only metadata routing imports scikit-learn."""

import sys
from operator import methodcaller
from typing import Any

from numpy.typing import ArrayLike

from fastprob._judging.any_model import predict_distribution
from fastprob._judging.outcomes import Outcomes, Truth


class NLLScorer:
    """Minus a fitted model's `average_nll`, for ``scoring=`` in scikit-learn: higher is better.

    Call it as ``nll_scorer(model, X, y, sample_weight=None)``. It takes the weights that a search is given,
    also under metadata routing. Unlike a scorer from `make_scorer`, it reads the model's `classes_`, so the
    test rows may lack a label.
    """

    def __init__(self, weight_request: bool | str | None = True) -> None:
        self.__module__, self.__name__ = "fastprob.metrics", "nll_scorer"
        self._weight_request = weight_request

    def __call__(self, model: Any, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        truth = Truth.of(y, sample_weight)
        return -truth.mean(Outcomes(truth, predict_distribution(model, X)).losses())

    def set_score_request(self, *, sample_weight: bool | str | None) -> "NLLScorer":
        """Return a new scorer that asks metadata routing for the weights, for none, or for an alias.

        This one is shared by the whole program, so it stays as it is.
        """
        scorer = NLLScorer(sample_weight)
        scorer.get_metadata_routing()  # Checks the request.
        return scorer

    def get_metadata_routing(self) -> Any:
        """Return the scorer's `MetadataRequest`."""
        from sklearn.utils.metadata_routing import MetadataRequest

        request = MetadataRequest(owner=self.__name__)
        request.score.add_request(param="sample_weight", alias=self._weight_request)
        return request

    def _accept_sample_weight(self) -> bool:
        """Without routing, scikit-learn asks this of each scorer in a dict."""
        return True

    def __reduce__(self) -> tuple[Any, ...] | str:
        """Pickle by public names: as `metrics.nll_scorer`, or as a request made of it."""
        shared = sys.modules[self.__module__].nll_scorer
        request = methodcaller("set_score_request", sample_weight=self._weight_request)
        return self.__name__ if self is shared else (request, (shared,))

    def __repr__(self) -> str:
        request = f".set_score_request(sample_weight={self._weight_request!r})"
        return self.__name__ + ("" if self._weight_request is True else request)
