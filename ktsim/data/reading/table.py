"""A header, and columns that are loaded when they are asked for."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd

from ktsim import limits
from ktsim.data.sequences import blocks
from ktsim.errors import KtsimError, setting

PREVIEW_ROWS = 50


class NotTextError(KtsimError):
    @classmethod
    def of(cls, path: Path, encoding: str) -> "NotTextError":
        if encoding.lower().replace("-", "") != "utf8":
            return cls(
                f"{path} is not {encoding} text. One encoding serves all files that are read "
                "together: save them alike, best as CSV UTF-8."
            )
        return cls(
            f"{path} is not UTF-8 text. Save it as CSV UTF-8, or name its encoding, "
            f"as in {setting('encoding', 'cp1252')} or {setting('encoding', 'utf-16')}."
        )


@dataclass(frozen=True)
class Table:
    name: str
    header: list[str]
    fetch: Callable[[list[int]], dict[int, pd.Series]]  # columns by position
    preview: pd.DataFrame  # the first rows of all columns, by position
    place: Callable[[int], str]  # a row, as the user's own program calls it
    height: Callable[[], int]  # the number of rows, or a few more, found without loading them
    stem: str | None = None  # of the file's name
    loaded: dict[int, pd.Series] = field(default_factory=dict)

    def load(self, places: Iterable[int]) -> dict[int, pd.Series]:
        places = list(places)
        if missing := sorted(set(places) - self.loaded.keys()):
            self.loaded.update(self.fetch(missing))
        return {at: self.loaded[at] for at in places}

    def column(self, at: int) -> pd.Series:
        return self.load([at])[at]

    def refuse_many_cells(self, columns: int) -> None:
        cells, remedy = self.height() * columns, "Keep fewer rows, or give a row for each answer."
        limits.refuse_above(limits.ROWS, cells, f"{self.name}, cells", remedy)

    def two_columns(self, role: str, *places: int) -> KtsimError:
        names = [self.header[at].strip() for at in places]
        choices = " or ".join(setting(f"columns.{role}", name) for name in names)
        return KtsimError(
            f"{self.name}: the columns {names[0]!r} and {names[1]!r} could each be {role!r}, and "
            f"they disagree. Choose with {choices}."
        )

    def load_readable(self, places: Iterable[int]) -> dict[int, pd.Series]:
        """Those of the columns that decode: one that is not used need not."""
        places = list(places)
        try:
            return self.load(places)
        except NotTextError:
            for at in places:
                with suppress(NotTextError):
                    self.load([at])
        return {at: self.loaded[at] for at in places if at in self.loaded}


def places_from(name: object, unit: str, first: int) -> Callable[[int], str]:
    return lambda row: f"{name}, {unit} {first + row}"


def table_of(
    name: str, frame: pd.DataFrame, place: Callable[[int], str], stem: str | None = None
) -> Table:
    def fetch(places: list[int]) -> dict[int, pd.Series]:
        return {at: frame.iloc[:, at].reset_index(drop=True) for at in places}

    refuse_many_rows(name, len(frame))
    preview = frame.head(PREVIEW_ROWS).set_axis(range(frame.shape[1]), axis="columns")
    return Table(
        name,
        [str(column) for column in frame.columns],
        fetch,
        preview,
        place,
        lambda: len(frame),
        stem,
    )


def refuse_many_rows(name: object, rows: int) -> None:
    limits.refuse_above(limits.ROWS, rows, f"{name}, rows", "Use a sample of the learners.")


def sample(cells: pd.Series, run: int = 25) -> pd.Series:
    """A dozen runs of cells from all over. Slices cost nothing, where picking copies a column."""
    if len(cells) <= 12 * run:
        return cells
    return pd.concat(cells.iloc[rows][:run] for rows in blocks(len(cells), run + len(cells) // 12))
