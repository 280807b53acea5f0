"""Rows on their way from cells to answers, with a count of each kind that is dropped or merged."""

import numpy as np
import pandas as pd

from ktsim.data.reading import cells
from ktsim.data.reading.layouts import Columns, simplify
from ktsim.data.reading.repeats import merge_answers, number_answers
from ktsim.data.reading.tables import Table
from ktsim.data.reading.times import answer_order, read_times
from ktsim.errors import KtsimError

TOTALS = ("total", "grandtotal")


class Rows:
    def __init__(self, table: Table, found: Columns, frame: pd.DataFrame) -> None:
        self.table, self.found, self.frame = table, found, frame
        self.counts = {"rows read": len(frame)}
        self.roles = [role for role in found.roles if role != "time"]
        if "learner" not in frame:  # a list of questions for everyone
            self.frame = frame.assign(learner=cells.relabel(np.zeros(len(frame), np.int8), [""]))

    def drop_non_data(self) -> None:
        self._drop(self._all(dict.fromkeys(self.roles, "")), "empty row")
        # Files joined end to end repeat their header, and "correct" would pass for an answer.
        header = {role: self.table.header[self.found.roles[role][0]].strip() for role in self.roles}
        telling = {role: name for role, name in header.items() if role in ("learner", "correct")}
        self._drop(self._all(telling or header), "repeated header")
        last = [simplify(cell) for role in self.roles for cell in self.frame[role].array[-1:]]
        if "" in last and any(cell in TOTALS for cell in last):
            self._drop(np.arange(len(self.frame)) == len(self.frame) - 1, "total row")
        if "is_answer" in self.frame:
            self._drop(~self.frame.pop("is_answer").to_numpy(), "a retry, a lecture or padding")

    def number_learners(self) -> pd.Index:
        """Renumber the learners in order of appearance, and return their ids."""
        column = self.frame["learner"].array
        used = pd.unique(column.codes[np.diff(column.codes, prepend=np.int8(-1)) != 0])
        ids = column.categories[used]
        if not ids.equals(column.categories):
            self.frame = self.frame.assign(learner=column.set_categories(ids))
        return ids[ids != ""]

    def grade(self, pass_mark: float | None) -> None:
        if "correct" not in self.frame:
            self.frame = self.frame.assign(correct=np.int8(0))
            return
        kinds = cells.grade_column(self.frame["correct"].array, pass_mark, self._place)
        if partial := np.count_nonzero(kinds == cells.PARTIAL):
            self.counts["partial credit, counted as wrong"] = int(partial)
        self.frame = self.frame.assign(correct=(kinds == cells.RIGHT).view(np.int8))
        self._drop(kinds == cells.NO_ANSWER, "no answer")

    def require_ids(self) -> None:
        if "question" not in self.roles:
            self._drop(self._all({"skill": ""}), "no question and no skill")
        for role in ("learner", "question"):
            if role in self.roles and (blank := self._all({role: ""})).any():
                place = self._place(int(blank.argmax()))
                raise KtsimError(f"{place}: the {role} is blank. Fill it in, or delete the row.")

    def sort(self, time_format: str | None) -> None:
        if "time" not in self.frame:
            return
        learners, written = self.frame["learner"].array.codes, self.frame["time"]
        times = read_times(written.reset_index(drop=True), learners, time_format, self._place)
        if blank := int(times.isna().sum()):
            self.counts["with no time, kept after the row above"] = blank
        self.frame = self.frame.assign(time=times.array)
        if times.is_monotonic_increasing:
            return
        order = answer_order(learners, times)
        if (order[1:] < order[:-1]).any():
            self.frame = self.frame.iloc[order]

    def merge(self) -> np.ndarray | None:
        """Returns where each row has gone, if any has."""
        first = number_answers(self.frame, self.found.layout.time_is_id)
        if first is None:
            return None
        self.frame = merge_answers(self.frame, first)
        self.counts["merged: one answer repeated on several rows"] = len(first) - len(self.frame)
        return np.cumsum(first == np.arange(len(first)))[first] - 1

    def _place(self, row: int) -> str:
        return self.table.place(int(self.frame.index[row]))

    def _all(self, values: dict[str, str]) -> np.ndarray:
        """The rows that have all these values."""
        if any(text not in self.frame[role].array.categories for role, text in values.items()):
            return np.zeros(len(self.frame), bool)
        return np.logical_and.reduce(
            [self.frame[role].array == text for role, text in values.items()]
        )

    def _drop(self, rows: np.ndarray, why: str) -> None:
        if rows.any():
            self.counts[f"dropped: {why}"] = int(rows.sum())
            self.frame = self.frame[~rows]
