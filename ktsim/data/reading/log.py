"""From a table in any known layout to one row per answer, in answer order."""

import logging
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd
import pyarrow as pa

from ktsim.data.reading import cells
from ktsim.data.reading.layouts import (
    Columns,
    Layout,
    find_columns,
    require_columns,
    simplify,
)
from ktsim.data.reading.repeats import merge_answers, number_answers
from ktsim.data.reading.tables import Source, Table, open_table
from ktsim.data.reading.times import answer_order, read_times
from ktsim.errors import KtsimError, Positive, checked

logger = logging.getLogger(__name__)

Role = Literal["learner", "question", "skill", "correct", "time"]
TOTALS = ("total", "grandtotal")


@dataclass(frozen=True)
class Log:
    """A table that has been read. Its id columns are categorical, and a blank is ""."""

    name: str
    path: Path | None
    frame: pd.DataFrame
    learners: pd.Index  # in order of appearance, even those with no answer left
    counts: dict[str, int]  # what was read, merged and dropped
    layout: str
    source_rows: np.ndarray  # the source's rows that hold answers
    answer_rows: np.ndarray | None  # for each of those its row of `frame`, if not its own place
    verbatim: dict[str, pd.Series]  # the source's own columns, where they equal those of `frame`

    def report_changes(self) -> None:
        if len(self.counts) > 1:
            logger.warning(
                "%s: %s", self.name, "; ".join(f"{n:,} {k}" for k, n in self.counts.items())
            )

    def spread(self, values: np.ndarray, rows: int) -> np.ndarray:
        """From a value for each answer to one for each row of the source; NaN if it was dropped."""
        spread = np.full(rows, np.nan)
        spread[self.source_rows] = values if self.answer_rows is None else values[self.answer_rows]
        return spread


def read_log(source: Source, **options: Any) -> pd.DataFrame:
    """Read answers from a file or a DataFrame: one row per answer, in answer order.

    The columns are `learner`, `question` and `correct`, then `skill` (several joined by `~~`) and
    `time` where the source has them. The options are `columns`, `encoding`, `sheet`,
    `time_format` and `pass_mark`. `attrs["counts"]` says what was read, merged and dropped.
    """
    log = read(source, **options)
    log.report_changes()
    frame = log.frame.copy(deep=False)
    frame["correct"] = frame["correct"].astype(np.int64)  # sums of int8 overflow
    for name in frame.select_dtypes("category"):
        ids = frame[name].array
        frame[name] = (
            log.verbatim[name].array
            if name in log.verbatim
            else ids.categories.array.take(ids.codes)
        )
    frame.attrs["counts"] = log.counts
    return frame


@checked
def read(
    source: Any,
    *,
    answers: bool = True,
    may_be_empty: bool = False,
    columns: dict[Role, str | None] | None = None,
    encoding: str = "utf-8",
    sheet: str | None = None,
    time_format: str | None = None,
    pass_mark: Positive | None = None,
) -> Log:
    """Read a log or, with `answers=False`, a list of questions."""
    overrides: dict[str, str | None] = {str(role): name for role, name in (columns or {}).items()}
    table = open_table(
        source, lambda header: len(find_columns(header, overrides).roles), encoding, sheet
    )
    found = find_columns(table.header, overrides if answers else overrides | {"correct": None})
    needed = ["learner", "correct"] if answers else []
    needed += [role for role, name in overrides.items() if name and (answers or role == "question")]
    needed += [] if "skill" in found.roles else ["question"]
    require_columns(table.name, table.header, found, needed)

    frame, verbatim = _load(table, found)
    counts = {"rows read": len(frame)}
    rows = _Rows(table, frame, counts)
    rows.drop_non_data(found)
    learners = rows.learners()
    if answers:
        rows.grade(pass_mark)
    rows.require_ids()
    if rows.frame.empty and not may_be_empty:
        what = "answers" if answers else "questions"
        raise KtsimError(f"{table.name} has no {what} below its header. Export it again.")
    if "time" in frame:
        rows.sort(time_format)

    frame, answer_rows = rows.frame, None
    source_rows = frame.index.to_numpy()
    if not answers:
        frame = frame.assign(correct=np.int8(0))
    if "learner" not in frame:
        frame = frame.assign(learner=cells.relabel(np.zeros(len(frame), np.int8), [""]))
    if len(frame) and (first := number_answers(frame, found.layout.time_is_id)) is not None:
        frame = merge_answers(frame, first)
        answer_rows = np.cumsum(first == np.arange(len(first)))[first] - 1
        counts["merged: one answer repeated on several rows"] = len(first) - len(frame)
    if len(frame) < counts["rows read"] or not frame.index.is_monotonic_increasing:
        verbatim = {}
    if "question" not in frame:
        frame = frame.assign(question=frame["skill"])
    frame = frame[[c for c in ("learner", "question", "correct", "skill", "time") if c in frame]]
    frame = frame.reset_index(drop=True)
    path = None if isinstance(source, pd.DataFrame) else Path(source).expanduser()
    return Log(
        table.name,
        path,
        frame,
        learners,
        counts,
        found.layout_name,
        source_rows,
        answer_rows,
        verbatim,
    )


def _load(table: Table, found: Columns) -> tuple[pd.DataFrame, dict[str, pd.Series]]:
    """A column for each role and for the layout's filter, indexed by the source's row; and the
    columns of text that needed no tidying."""
    times = found.roles.get("time", [])
    named = {at for role in found.roles.keys() - {"time"} for at in found.roles[role]}
    places = sorted(named | found.only_where.keys())
    loaded = table.load(sorted({*places, *times}))
    if found.layout.lists:
        loaded = _explode(table, loaded, found.roles.get("learner", []))
    with ThreadPoolExecutor(pa.cpu_count()) as pool:
        distinct = dict(
            zip(places, pool.map(cells.distinct_cells, map(loaded.get, places)), strict=True)
        )
    ids = {at: cells.tidy_ids(*distinct[at]) for at in places}

    frame: dict[str, Any] = {}
    verbatim = {}
    for role, (first, *others) in found.roles.items():
        if role == "time":
            frame[role] = (
                _join_date_and_time(*(loaded[at] for at in times))
                if others
                else loaded[first].array
            )
            continue
        parts = [ids[at] for at in (first, *others)]
        frame[role] = (
            _skills(parts, found.layout)
            if role == "skill"
            else cells.combine(parts, lambda pair: " / ".join(filter(None, pair)))
        )
        if (
            not others
            and loaded[first].dtype == "str"
            and frame[role].categories.equals(distinct[first][1])
        ):
            verbatim[role] = loaded[first]
    for at, value in found.only_where.items():
        grades = np.array([cells.grade(cell, None) for cell in ids[at].categories])
        frame["is_answer"] = (grades == cells.grade(value, None))[ids[at].codes]
    return pd.DataFrame(frame, loaded[places[0]].index, copy=False), verbatim


def _join_date_and_time(dates: pd.Series, times: pd.Series) -> Any:
    dates, times = (column.astype("str").str.strip() for column in (dates, times))
    return (dates.str.removesuffix(" 00:00:00") + " " + times).array


def _skills(columns: list[pd.Categorical], layout: Layout) -> pd.Categorical:
    def tidy(label: str) -> str:
        # Only lists of numbers are cut at a layout's own separator: names may contain it.
        parts = label.split(layout.skill_separator)
        parts = parts if "".join(parts).isdigit() else [label]
        return "" if label in layout.no_skill else cells.join_skills(parts)

    skills = cells.combine(columns, cells.join_skills)
    return cells.relabel(skills.codes, [tidy(label) for label in skills.categories.tolist()])


def _explode(
    table: Table, loaded: dict[int, pd.Series], learner: list[int]
) -> dict[int, pd.Series]:
    lists = {
        at: c.astype("str").fillna("").str.split(",")
        for at, c in loaded.items()
        if at not in learner
    }
    lengths = pd.DataFrame({at: column.str.len() for at, column in lists.items()})
    if (uneven := lengths.nunique(axis="columns") > 1).any():
        raise KtsimError(
            f"{table.place(int(uneven.argmax()))}: the lists differ in length. Mend or delete "
            "that row; if it is the last, the file may have been cut short."
        )
    return {
        at: lists[at].explode().astype("str") if at in lists else column.repeat(lengths.iloc[:, 0])
        for at, column in loaded.items()
    }


@dataclass
class _Rows:
    """The rows on their way from cells to answers, with a count of each kind that is dropped."""

    table: Table
    frame: pd.DataFrame
    counts: dict[str, int]

    def place(self, row: int) -> str:
        return self.table.place(int(self.frame.index[row]))

    def equals(self, role: str, text: str) -> np.ndarray:
        column = self.frame[role].array
        return np.asarray(column == text)

    def drop(self, rows: np.ndarray, why: str) -> None:
        if rows.any():
            self.counts[f"dropped: {why}"] = int(rows.sum())
            self.frame = self.frame[~rows]

    def drop_non_data(self, found: Columns) -> None:
        roles = [role for role in found.roles if role != "time"]
        blank = [self.equals(role, "") for role in roles]
        self.drop(np.logical_and.reduce(blank), "empty row")
        # Files joined end to end repeat their header, and "correct" would pass for an answer.
        header = {role: self.table.header[found.roles[role][0]].strip() for role in roles}
        repeats = [
            self.equals(role, header[role]) for role in ("learner", "correct") if role in roles
        ]
        self.drop(
            np.logical_and.reduce(repeats or [self.equals(roles[0], header[roles[0]])]),
            "repeated header",
        )
        if (
            len(self.frame)
            and simplify(self.frame[min(roles, key=lambda role: found.roles[role])].iloc[-1])
            in TOTALS
        ):
            self.drop(np.arange(len(self.frame)) == len(self.frame) - 1, "total row")
        if "is_answer" in self.frame:
            self.drop(~self.frame.pop("is_answer").to_numpy(), "a retry, a lecture or padding")

    def learners(self) -> pd.Index:
        """Renumber the learners in order of appearance, and return their ids."""
        if "learner" not in self.frame:
            return pd.Index([], dtype="str")
        column = self.frame["learner"].array
        used = pd.unique(column.codes[np.diff(column.codes, prepend=-1) != 0])
        ids = column.categories[used]
        if not ids.equals(column.categories):
            self.frame = self.frame.assign(learner=column.set_categories(ids))
        return ids[ids != ""]

    def grade(self, pass_mark: float | None) -> None:
        kinds = cells.grade_column(self.frame["correct"].array, pass_mark, self.place)
        if partial := int((kinds == cells.PARTIAL).sum()):
            self.counts["partial credit, counted as wrong"] = partial
        self.frame = self.frame.assign(correct=(kinds == cells.RIGHT).view(np.int8))
        self.drop(kinds == cells.NO_ANSWER, "no answer")

    def require_ids(self) -> None:
        if "question" not in self.frame:
            self.drop(self.equals("skill", ""), "no question and no skill")
        for role in ("learner", "question"):
            if role in self.frame and (blank := self.equals(role, "")).any():
                place = self.place(int(blank.argmax()))
                raise KtsimError(f"{place}: the {role} is blank. Fill it in, or delete the row.")

    def sort(self, time_format: str | None) -> None:
        learners = (
            self.frame["learner"].array.codes
            if "learner" in self.frame
            else np.zeros(len(self.frame), np.int8)
        )
        times = read_times(
            self.frame["time"].reset_index(drop=True), learners, time_format, self.place
        )
        if blank := int(times.isna().sum()):
            self.counts["with no time, kept after the row above"] = blank
        order = answer_order(learners, times)
        self.frame = self.frame.assign(time=times.array)
        if (order[1:] < order[:-1]).any():
            self.frame = self.frame.iloc[order]
