"""A whole index as the fields of a file. docs/index-file.md lists them."""

from pathlib import Path
from typing import Any

import numpy as np

from fastprob._index.recall import stored_queries
from fastprob._index.segment import LAST_NUMBER, Segment, stored_numbers
from fastprob._index.segments import Segments
from fastprob._index.stored_structures import block_fields, restore_block
from fastprob._index.structs import INDEX_METRICS
from fastprob._storage.array_file import mapped_fields, write_fields
from fastprob._storage.stored import Fields, require
from fastprob._validation.checks import check_choice, check_integer, check_number


def save_segments(path: Path, segments: Segments, names: list[Any] | None) -> None:
    parts = segments.compacted().prepared().parts
    fields = {
        "metric": INDEX_METRICS[segments.metric],
        "n_features": segments.n_features,
        "column_names": names and list(map(_plain, names)),
        "next_number": segments.next_number,
        "recall": segments.recall,
        "typical_queries": segments.typical_queries,
        "segments": [
            {"first": part.first, "numbers": part.numbers, **block_fields(part.block)} for part in parts
        ],
    }
    write_fields(path, fields)


def load_segments(path: Path, *, verify: bool) -> tuple[Segments, list[Any] | None]:
    with mapped_fields(path, verify=verify) as stored:
        metric = INDEX_METRICS.index(check_choice(stored["metric"], "metric", INDEX_METRICS))
        d, names = check_integer(stored["n_features"], "n_features", low=1), stored["column_names"]
        require(names is None or (isinstance(names, list) and len(names) == d), "column_names does not fit.")
        parts = [_segment(part, metric, d) for part in stored["segments"]]
        next_number = check_integer(stored["next_number"], "next_number", low=0, high=LAST_NUMBER)
        follows = [*(part.first for part in parts[1:]), next_number]
        require(parts, "it has no rows.")
        require(
            all(part.end <= first for part, first in zip(parts, follows, strict=True)), "row numbers overlap."
        )
        recall = check_number(stored.get("recall", 1.0), "recall", low=0, high=1)
        segments = Segments(
            metric, is_prepared=True, recall=recall, typical_queries=stored_queries(stored, d)
        )
        return segments.with_parts(parts, next_number), names


def _segment(stored: Fields, metric: int, d: int) -> Segment:
    block = restore_block(stored, metric, d)
    if stored["numbers"] is None:
        return Segment(block, check_integer(stored["first"], "first", low=0))
    return Segment.numbered(block, stored_numbers(stored["numbers"], len(block.cache.rows.values)))


def _plain(name: Any) -> Any:
    """Return a column's name as text or a number that JSON can hold."""
    name = name.item() if isinstance(name, np.generic) else name
    return name if isinstance(name, int | float) else str(name)
