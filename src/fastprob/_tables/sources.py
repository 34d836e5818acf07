"""What is learned of one column of the user's table, and how it is read from then on."""

from collections import Counter
from typing import NamedTuple

import numpy as np

from fastprob._tables.cells import DATE, Cells, Dates, Numbers, Text, spelling, subject
from fastprob._tables.columns import DATE_PARTS, WEEKDAYS, Column, date_part
from fastprob._tables.spelled import GAP_MARKS, first_word, interpret, parse_dates, parse_numbers
from fastprob._validation.checks import Doubles, warn

KINDS = ("number", "category", "date", "date and time", "empty")
# A value is rare below one row for each 50 of the table, but always below 2 rows and never from 5 on.
_ROWS_PER_COUNT, _LEAST_COUNT, _ENOUGH_COUNT = 50, 2, 5


class Source(NamedTuple):
    """One of the user's columns."""

    name: str
    kind: str = "number"  # One of KINDS. "empty" had only gaps, so whatever it holds later is a gap.
    categories: tuple[str, ...] = ()  # The values that are not rare, sorted.
    zone: str | None = None  # The time zone whose clocks give a date's cycles.
    from_text: bool = False  # If so, text that is no number or date is a gap later too, and no error.

    def columns(self, position: int) -> list[Column]:
        if self.kind == "category":
            return [Column(self.name, position, "category", self.categories)]
        if self.kind in ("number", "empty"):
            return [Column(self.name, position)]
        return [
            Column(self.name if part == "trend" else f"{self.name} ({part})", position, part, names)
            for part, names in zip(self._date_parts(), ((), WEEKDAYS, (), ()), strict=False)
        ]

    def _date_parts(self) -> tuple[str, ...]:
        return DATE_PARTS[:-1] if self.kind == "date" else DATE_PARTS

    def read(self, cells: Cells) -> list[Doubles]:
        """Return the values of `columns`."""
        if self.kind == "empty":
            return [np.full(len(cells.codes if isinstance(cells, Text) else cells.values), np.nan)]
        if self.kind == "category":
            return [self._codes(cells)]
        if self.kind == "number":
            return [self._numbers(cells)]
        dates = self._dates(cells)
        return [date_part(dates, part) for part in self._date_parts()]

    def _numbers(self, cells: Cells) -> Doubles:
        if isinstance(cells, Text):
            cells, odd = parse_numbers(cells)
            self._report(odd, "number")
        if not isinstance(cells, Numbers):
            raise self._other_kind("dates", "numbers")
        if (infinite := np.isinf(cells.values)).any():
            place = f"row {infinite.argmax()}, column {self.name!r}"
            raise ValueError(f"X has infinity in {place}. Clip it, or drop the row.")
        return cells.values

    def _dates(self, cells: Cells) -> np.ndarray:
        if isinstance(cells, Text):
            cells, odd = parse_dates(cells, self.zone)
            self._report(odd, "date of the form 2024-12-31")
        if not isinstance(cells, Dates):
            if not np.isnan(cells.values).all():
                raise self._other_kind("numbers", "dates")
            return np.full(len(cells.values), "NaT", DATE)
        if cells.zone and not self.zone:
            warn(f"{subject(self.name)} had no time zone in fit. It is read as {cells.zone} time.")
        return cells.values

    def _codes(self, cells: Cells) -> Doubles:
        if isinstance(cells, Dates):
            raise self._other_kind("dates", "categories")
        known = {word: float(code) for code, word in enumerate(self.categories)}
        if isinstance(cells, Numbers):  # A reader has turned the codes "007" and "1.50" into numbers.
            spelled = parse_numbers(Text(list(known), np.arange(len(known))))[0].values
            known = {spelling(number): float(code) for code, number in enumerate(spelled)} | known
            distinct, codes = np.unique(cells.values, return_inverse=True)
            cells = Text(list(map(spelling, distinct)), np.where(np.isnan(cells.values), -1, codes))
        rare = float(len(self.categories))
        return cells.per_row([known.get(word, np.nan if word in GAP_MARKS else rare) for word in cells.words])

    def warn_of_case(self, cells: Cells) -> None:
        """Warn if categories come in another case, which would silently make them all unseen."""
        if self.kind != "category" or not isinstance(cells, Text):
            return
        if unseen := set(cells.words).difference(self.categories):
            present = set(cells.words) - unseen
            absent = {word.casefold(): word for word in self.categories if word not in present}
            if word := first_word(cells, [w in unseen and w.casefold() in absent for w in cells.words]):
                warn(
                    f"{subject(self.name)} has {word!r}, but had {absent[word.casefold()]!r} in fit. "
                    "Case matters, so it is read as a rare category."
                )

    def _report(self, odd: str | None, thing: str) -> None:
        if odd is None:
            return
        problem = f"{subject(self.name)} has the text {odd!r}, which is no {thing}."
        if not self.from_text:
            raise ValueError(f"{problem} Convert the column to the type that it had in fit.")
        warn(f"{problem} It is read as a gap.")

    def _other_kind(self, now: str, then: str) -> ValueError:
        return ValueError(f"{subject(self.name)} holds {now}, but held {then} in fit. Convert it.")


def learn_source(name: str, cells: Cells, counts: Doubles, max_categories: int) -> tuple[Source, Cells]:
    """Return a training column's description, and its cells. Row i counts `counts[i]` times."""
    from_text = isinstance(cells, Text)
    if isinstance(cells, Text):
        cells, warning = interpret(cells, subject(name))
        if warning:
            warn(warning)
    if isinstance(cells, Text):
        return Source(name, "category", _frequent(cells, counts, max_categories - 1)), cells
    if np.isnan(cells.values).all():
        return Source(name, "empty"), cells
    if isinstance(cells, Numbers):
        return Source(name, from_text=from_text), cells
    kind = "date and time" if (date_part(cells.values[counts > 0], "hour") > 0).any() else "date"
    return Source(name, kind, zone=cells.zone, from_text=from_text), cells


def _frequent(text: Text, counts: Doubles, most: int) -> tuple[str, ...]:
    totals: Counter[str] = Counter()
    for word, total in zip(text.words, np.bincount(text.codes + 1, counts)[1:].tolist(), strict=False):
        totals[word] += total
    least = np.clip(counts.sum() // _ROWS_PER_COUNT, _LEAST_COUNT, _ENOUGH_COUNT)
    ranked = sorted((-total, word) for word, total in totals.items() if word and total >= least)
    return tuple(sorted(word for _, word in ranked[:most]))
