"""Raw tables: from a pandas, Polars or Arrow frame to a float matrix, by a schema learned in `fit`."""

from fastprob._tables.cells import is_table
from fastprob._tables.columns import Column, date_text, sum_by_source
from fastprob._tables.schema import Schema, learn_table, read_table

__all__ = ["Column", "Schema", "date_text", "is_table", "learn_table", "read_table", "sum_by_source"]
