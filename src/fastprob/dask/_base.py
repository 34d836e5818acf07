"""What the classifiers on Dask share: lazy predictions, and the way back to one machine."""

import copy
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import dask.array as da
import numpy as np
from dask.delayed import Delayed

from fastprob._estimator.base import ProbabilisticClassifier
from fastprob._judging.distribution import Distribution, most_probable
from fastprob._validation.checks import Doubles, as_array, check_integer
from fastprob._validation.features import as_features, check_feature_names, name_attributes
from fastprob._validation.labels import Labels
from fastprob.dask._blocks import Blocks, feature_blocks
from fastprob.dask._metrics import accuracy
from fastprob.dask._tasks import task

# The shape of one row of an answer, and its type.
Form = tuple[tuple[int, ...], Any]
# From a lazy block of checked queries to its lazy answer.
Answer = Callable[[Delayed], Delayed]


class LazyClassifier(ProbabilisticClassifier):
    """List it before the local class. A subclass writes the two `_lazy` methods."""

    _local_class: ClassVar[type]

    def _lazy_log_proba(self) -> Answer:
        raise NotImplementedError

    def _lazy_list(self, k: int) -> Answer:
        raise NotImplementedError

    def _most_queries(self, values_per_query: int) -> int | None:
        """Return how many queries a task may take, if there is a limit."""
        return None

    def predict_log_proba(self, X: Any) -> Any:
        """Return the logarithm of each class's probability, as a lazy array (n, K)."""
        model = self._snapshot()
        model._check_fitted()
        return model._answers(X, model._lazy_log_proba(), [((len(model.classes_),), np.float64)])[0]

    def predict_proba(self, X: Any) -> Any:
        """Return each class's probability, as a lazy array (n, K) in the order of `classes_`."""
        return da.exp(self.predict_log_proba(X))

    def predict(self, X: Any) -> Any:
        """Return each row's most probable label, as a lazy array (n,)."""
        model = self._snapshot()
        model._check_fitted()
        log_proba, best_label = model._lazy_log_proba(), task(_best_labels, model.classes_)
        return model._answers(X, lambda Q: best_label(log_proba(Q)), [((), model.classes_.dtype)])[0]

    def predict_list(self, X: Any, k: int) -> Any:
        """Return each row's `k` most probable labels, best first, as a lazy array (n, k)."""
        model = self._snapshot()
        model._check_fitted()
        k = check_integer(k, "k", low=1, high=len(model.classes_))
        return model._answers(X, model._lazy_list(k), [((k,), model.classes_.dtype)])[0]

    def predict_distribution(self, X: Any) -> Distribution:
        """Return the probabilities as a `Distribution`. This is not lazy: they all come to the client."""
        model = self._snapshot()
        return Distribution._from_log_probs(as_array(model.predict_log_proba(X), "X"), model.classes_)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the accuracy, computed on the workers."""
        return accuracy(y, self.predict(X), sample_weight)

    def _training_features(self, X: Any) -> Blocks:
        blocks = feature_blocks(X)
        (self.n_features_in_,) = blocks.row_shape
        self.__dict__.update(name_attributes(X))
        return blocks

    def _query_blocks(self, X: Any, most_rows: int | None = None) -> Blocks:
        model, blocks = type(self).__name__, feature_blocks(X, most_rows)
        check_feature_names(X, vars(self), model)
        if blocks.row_shape != (self.n_features_in_,):
            raise ValueError(
                f"X has {blocks.row_shape[0]} features, but {model} is expecting {self.n_features_in_}."
            )
        return blocks

    def _answers(self, X: Any, answer: Answer, forms: Sequence[Form]) -> list[Any]:
        """Return a lazy array for each form, chunked like X. With several forms, `answer` gives a tuple."""
        blocks = self._query_blocks(X, self._most_queries(sum(sum(shape) for shape, _ in forms)))
        answers = [
            answer(task(_checked, self._takes_sparse, self._takes_nan)(block)) for block in blocks.values
        ]
        arrays = []
        for i, (shape, dtype) in enumerate(forms):
            parts = [
                da.from_delayed(value if len(forms) == 1 else value[i], (length, *shape), dtype)
                for value, length in zip(answers, blocks.lengths, strict=True)
            ]
            array = da.concatenate(parts)
            like_X = isinstance(X, da.Array) and blocks.is_measured and array.size
            arrays.append(array.rechunk({0: X.chunks[0]}) if like_X else array)
        return arrays

    def _as_local(self, **replaced: Any) -> Any:
        local: Any = object.__new__(self._local_class)
        local.__dict__ = copy.deepcopy(
            {name: value for name, value in vars(self).items() if name not in replaced}
        )
        vars(local).update(replaced)
        return local


def _checked(allow_sparse: bool, allow_nan: bool, block: Any) -> Any:
    return as_features(block, allow_sparse=allow_sparse, allow_nan=allow_nan)


def _best_labels(classes: Labels, log_probs: Doubles) -> Labels:
    return classes[most_probable(log_probs)]
