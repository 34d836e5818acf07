"""The schema of a training table, and reading later tables by it."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Self

import numpy as np

from fastprob._storage.stored import require
from fastprob._tables.cells import Cells, holds_plain_numbers, is_table, native_columns, read_cells
from fastprob._tables.columns import Column
from fastprob._tables.sources import KINDS, Source, learn_source
from fastprob._validation.checks import (
    Floats,
    as_array,
    as_matrix,
    as_weights,
    check_matrix_shape,
    column_names,
)
from fastprob._validation.features import check_feature_names, check_width, fitted_names
from fastprob._validation.names import positions_by_name


class Schema:
    """The user's columns, and the matrix columns that they give.

    A table of numbers keeps its order, and so gives what its array does. The columns of any other are sorted
    by name, so that their order cannot decide a tie in a fit.
    """

    def __init__(self, sources: Iterable[Source]) -> None:
        self.sources = tuple(sources)
        self._order = list(range(len(self.sources)))
        if any(source.kind not in ("number", "empty") for source in self.sources):
            self._order.sort(key=lambda position: self.sources[position].name)
        self.columns: tuple[Column, ...] = tuple(c for i in self._order for c in self.sources[i].columns(i))

    @classmethod
    def of_numbers(cls, names: Iterable[str]) -> Self:
        return cls(map(Source, names))

    def fields(self) -> list[dict[str, Any]]:
        return [source._asdict() | {"categories": list(source.categories)} for source in self.sources]

    @classmethod
    def from_fields(cls, stored: Sequence[Mapping[str, Any]], n_features: int) -> Self:
        sources = [Source(**{**entry, "categories": tuple(entry["categories"])}) for entry in stored]
        require(len(sources) == n_features, "the schema has another number of columns.")
        for source in sources:
            words = (source.name, source.zone or "", *source.categories)
            require(
                source.kind in KINDS and all(isinstance(word, str) for word in words), "a column is invalid."
            )
        return cls(sources)

    def matrix(self, cells: Sequence[Cells], n_rows: int) -> Floats:
        """Return the C-contiguous matrix of the cells of each source."""
        parts = [values for i in self._order for values in self.sources[i].read(cells[i])]
        matrix = np.empty((n_rows, len(parts)))
        for start in range(0, n_rows, _ROWS_IN_CACHE):
            rows = slice(start, start + _ROWS_IN_CACHE)
            matrix[rows] = np.array([values[rows] for values in parts]).T
        return matrix


# Columns are interleaved in blocks, since writing one down a whole matrix misses the cache in every row.
_ROWS_IN_CACHE = 4096


def learn_table(X: Any, sample_weight: Any, max_categories: int) -> tuple[Floats, Schema | None]:
    """Return the matrix of a training frame, and its schema unless each column simply holds numbers."""
    if holds_plain_numbers(X):
        matrix = as_matrix(X, "X", allow_nan=True)
        if not np.isnan(matrix[:1]).any() or not np.isnan(matrix).all(axis=0).any():
            return matrix, None
    n_rows, names = len(X), list(map(str, column_names(X)))
    check_matrix_shape((n_rows, len(names)), "X")
    weights = as_weights(1.0 if sample_weight is None else sample_weight, n_rows)
    counts = np.where(weights > 0, np.maximum(weights, 1), 0)
    learned = [
        learn_source(name, read_cells(column, name), counts, max_categories)
        for name, column in zip(names, native_columns(X), strict=True)
    ]
    schema = Schema(source for source, _ in learned)
    plain = schema.sources == tuple(map(Source, names))
    return schema.matrix([cells for _, cells in learned], n_rows), None if plain else schema


def read_table(X: Any, schema: Schema | None, state: Mapping[str, Any], model: str) -> Floats:
    """Return the matrix of a frame, for a model with the attributes `state`. With a schema, arrays do too.

    Columns go by name, and further ones are ignored. Where either side has no names, they go by position.
    """
    names, fitted = column_names(X), fitted_names(state)
    positions = positions_by_name(names, fitted)
    if not is_table(X):
        X, positions = as_array(np.array(X, object) if isinstance(X, list) else X, "X"), None
        check_matrix_shape(X.shape, "X")
    if positions is None:
        check_feature_names(X, state, model)
        check_width(X.shape[1], state["n_features_in_"], model)
        positions = list(range(X.shape[1]))
    if schema is None:
        if positions == list(range(len(names))) and holds_plain_numbers(X):
            return as_matrix(X, "X", allow_nan=True)
        schema = Schema.of_numbers(str(names[position]) for position in positions)
    columns = native_columns(X)
    cells = [
        read_cells(columns[i], source.name, source.zone)
        for i, source in zip(positions, schema.sources, strict=True)
    ]
    for source, column in zip(schema.sources, cells, strict=True):
        source.warn_of_case(column)
    return schema.matrix(cells, len(X))
