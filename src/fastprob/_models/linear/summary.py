"""A fit's coefficients with their standard errors, and how that table is shown."""

import html
import textwrap
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from fastprob._storage.stored import Stored, fields
from fastprob._validation.checks import Doubles

_FORMATS = {"coef": "z.4g", "std_error": ".4g", "z": "z.2f", "p_value": ".3g", "low": "z.4g", "high": "z.4g"}
_LINE_WIDTH = 100


@dataclass(frozen=True, eq=False, repr=False)
class LogisticSummary(Stored):
    """What `LogisticRegression.summary` returns. It prints as a table, and shows in a notebook.

    Attributes
    ----------
    terms : list of text
        "intercept", if the model has one, and the names of the columns.
    classes : list
        The labels whose log-odds the coefficients give. The last of `classes_`, or all but the first.
    reference : label
        The first of `classes_`. The odds are against it.
    coef, std_error : arrays of shape (len(classes), len(terms))
        In the units of X. The error is NaN where the rows give none, and `notes` says why.
    confidence : float
        Of the intervals.
    notes : list of text
        What the figures mean, and which columns have none.
    """

    __module__ = "fastprob"
    _stored_as_is = fields("terms", "classes", "reference", "coef", "std_error", "confidence", "notes")

    terms: list[str]
    classes: list[Any]
    reference: Any
    coef: Doubles
    std_error: Doubles
    confidence: float
    notes: list[str]

    def to_frame(self) -> Any:
        """Return a pandas table of `coef`, `std_error`, `z`, `p_value`, and the interval `low` to `high`.

        It has a row for each term, or with three or more classes for each class and term.
        """
        import pandas as pd

        by_class = pd.MultiIndex.from_product([self.classes, self.terms], names=["class", "term"])
        return pd.DataFrame(
            self._figures(), index=by_class if len(self.classes) > 1 else by_class.droplevel()
        )

    def _figures(self) -> dict[str, Doubles]:
        coef, error = self.coef.ravel(), self.std_error.ravel()
        z, half = coef / error, -special.ndtri((1 - self.confidence) / 2) * error
        figures = coef, error, z, 2 * special.ndtr(-np.abs(z)), coef - half, coef + half
        return dict(zip(_FORMATS, figures, strict=True))

    def _table(self) -> list[list[str]]:
        """Return the columns, each under its heading. Those of names come first."""
        names = [["term", *self.terms * len(self.classes)]]
        if len(self.classes) > 1:
            names.insert(0, ["class", *(str(label) for label in self.classes for _ in self.terms)])
        return [[" ".join(name.splitlines()) for name in column] for column in names] + [
            [name, *("-" if np.isnan(value) else format(value, _FORMATS[name]) for value in values)]
            for name, values in self._figures().items()
        ]

    def __repr__(self) -> str:
        columns = self._table()
        for i, column in enumerate(columns):
            pad, width = str.ljust if i < len(columns) - len(_FORMATS) else str.rjust, max(map(len, column))
            column[:] = [pad(cell, width) for cell in column]
        notes = (textwrap.fill(note, _LINE_WIDTH) for note in self.notes)
        return "\n".join([*map("  ".join, zip(*columns, strict=True)), *notes])

    def _repr_html_(self) -> str:
        def row(cells: tuple[str, ...], tag: str) -> str:
            kinds = [("th", "left")] * (len(cells) - len(_FORMATS)) + [(tag, "right")] * len(_FORMATS)
            return "<tr>{}</tr>".format(
                "".join(
                    f'<{kind} style="text-align: {side}">{html.escape(cell)}</{kind}>'
                    for cell, (kind, side) in zip(cells, kinds, strict=True)
                )
            )

        header, *body = zip(*self._table(), strict=True)
        rows = "".join(row(cells, "td") for cells in body)
        caption = "<br>".join(map(html.escape, self.notes))
        # The classes stop a notebook from reading "$...$" in a name as mathematics.
        return (
            '<table class="tex2jax_ignore mathjax_ignore">'
            f'<caption style="caption-side: bottom; text-align: left">{caption}</caption>'
            f"<thead>{row(header, 'th')}</thead><tbody>{rows}</tbody></table>"
        )
