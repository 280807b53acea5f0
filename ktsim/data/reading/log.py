"""From a table in any known layout to one row per answer, in answer order."""

import logging
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd
import pyarrow as pa

from ktsim.data.reading import clock
from ktsim.data.reading.cells import as_id
from ktsim.data.reading.layouts import ORDER_NAMES, is_named
from ktsim.data.reading.loading import load_roles
from ktsim.data.reading.matrices import as_long
from ktsim.data.reading.roles import (
    Columns,
    Overrides,
    find_columns,
    header_score,
    present,
    require_columns,
)
from ktsim.data.reading.rows import Rows
from ktsim.data.reading.skill_tables import read_skill_table
from ktsim.data.reading.table import Table
from ktsim.data.reading.tables import Source, open_table
from ktsim.errors import KtsimError, Positive, checked, setting
from ktsim.files import as_path

logger = logging.getLogger(__name__)

Role = Literal["learner", "question", "skill", "correct", "time", "out_of"]
COLUMNS = ("learner", "question", "correct", "skill", "time", "seconds", "wait", "difficulty")
OPTIONS = (
    "columns",
    "skills",
    "encoding",
    "sheet",
    "time_format",
    "time_unit",
    "pass_mark",
    "right_answer",
)


@dataclass(frozen=True)
class Log:
    """A table that has been read. Its id columns are categorical, and a blank is ""."""

    name: str
    path: Path | None
    frame: pd.DataFrame
    learners: pd.Index  # in order of appearance, even those with no answer left
    counts: dict[str, int]  # what was read, merged and dropped
    layout: str
    columns: dict[str, str]  # the source's column for each role
    notes: list[str]  # the choices and fallbacks that the user should hear of
    by_time: bool  # or else in the file's order
    tells_time: bool  # `time` is more than an order, though it may never move
    doubt: str | None  # why the dates may be misread, though the gaps between them are not
    has_twins: bool  # retries that only a column outside `frame` told from duplicates
    skills_sha256: str | None  # of a separate table of skills
    source_rows: pd.Index | None  # the source's rows that hold answers, if each holds one at most
    answer_rows: np.ndarray | None  # for each of those its row of `frame`, if not its own place
    verbatim: dict[str, pd.Series]  # the source's own columns, where they equal those of `frame`

    @property
    def has_clock(self) -> bool:
        return "seconds" in self.frame

    @property
    def facts(self) -> dict[str, Any]:
        """How the table was read, as plain values."""
        return {
            "layout": self.layout,
            "columns": self.columns,
            "order": "time" if self.by_time else "file",
            "clock": self.has_clock,
            "notes": self.notes,
        } | ({"skills_sha256": self.skills_sha256} if self.skills_sha256 else {})

    def report_changes(self) -> None:
        """Say in one line how the table was read: as a warning if the user may not expect it."""
        level = logging.WARNING if self.notes or len(self.counts) > 1 else logging.INFO
        logger.log(level, "%s: %s", self.name, spell_reading(self.facts | self.counts))

    def require_sure_dates(self) -> None:
        """Call this before comparing the times with those of another table."""
        if self.doubt:
            raise KtsimError(self.doubt)

    def spread(self, values: np.ndarray, rows: int) -> np.ndarray:
        """From a value for each answer to one for each row of the source; NaN if it was dropped."""
        if self.source_rows is None:
            return values
        spread = np.full(rows, np.nan)
        spread[self.source_rows] = values if self.answer_rows is None else values[self.answer_rows]
        return spread


def spell_counts(counts: dict[str, Any]) -> str:
    return "; ".join(f"{count:,} {what}" for what, count in counts.items() if type(count) is int)


def spell_reading(facts: dict[str, Any]) -> str:
    """A log's facts and counts in one line."""
    columns = ", ".join(
        role if name == role else f"{role} from {name!r}" for role, name in facts["columns"].items()
    )
    order = "in the file's order" if facts["order"] == "file" else "in order of time"
    has_clock = "with a clock" if facts["clock"] else "with no clock"
    notes = f" ({'; '.join(facts['notes'])})" if facts.get("notes") else ""
    return f"{columns}; {order}, {has_clock}{notes}; {spell_counts(facts)}"


def read_log(source: Source, **options: Any) -> pd.DataFrame:
    """Read answers from a file or a DataFrame: one row per answer, in answer order.

    The columns are `learner`, `question` and `correct`, then `skill` (several joined by `~~`) and
    `time` where the source has them. The options are `columns`, `skills`, `encoding`, `sheet`,
    `time_format`, `time_unit`, `pass_mark` and `right_answer`. `attrs` says which `columns` took
    the roles, what gave the `order`, whether there is a `clock`, and the `counts` of what was
    read, merged and dropped.
    """
    log = read(source, **options)
    log.report_changes()

    def spell_out(name: str, column: pd.Series) -> Any:
        if not isinstance(ids := column.array, pd.Categorical):
            return column.astype(np.int64) if name == "correct" else column  # sums of int8 overflow
        if name in log.verbatim:
            return log.verbatim[name].array
        return pa.array(ids.categories, pa.large_string()).take(ids.codes).to_pandas().array

    names = log.frame.columns.drop("seconds", errors="ignore")
    with ThreadPoolExecutor(pa.cpu_count()) as pool:
        columns = {name: pool.submit(spell_out, name, log.frame[name]) for name in names}
    frame = pd.DataFrame({name: column.result() for name, column in columns.items()}, copy=False)
    # What follows is so that the table reads the same again, with no options.
    if log.has_twins:
        frame["attempt"] = frame.groupby(["learner", "question"]).cumcount() + 1
    if "time" in frame and not log.tells_time and (frame["time"] >= clock.FIRST_UNIX).any():
        frame = frame.rename(columns={"time": "order"})  # or it would pass for Unix times
    frame.attrs = {"counts": log.counts, **log.facts}
    return frame


@checked
def read(
    source: Any,
    *,
    answers: bool = True,
    may_be_empty: bool = False,
    columns: dict[Role, str | None] | None = None,
    skills: Any = None,
    encoding: str = "utf-8",
    sheet: str | None = None,
    time_format: str | None = None,
    time_unit: str | None = None,
    pass_mark: Positive | None = None,
    right_answer: str | bool | float | None = None,
) -> Log:
    """Read a log or, with `answers=False`, a list of questions.

    A pre-test (`may_be_empty`) and its questions are a pair. They share their options, so either
    may lack a column that is named, and they keep a clock that never moves, for the gap between.
    """
    if pass_mark is not None and right_answer is not None:
        raise KtsimError("Give pass_mark or right_answer, not both.")
    unit, is_paired = clock.seconds_in(time_unit), may_be_empty or not answers
    overrides: Overrides = {str(role): name for role, name in (columns or {}).items()}
    opened = open_table(source, lambda header: header_score(header, overrides), encoding, sheet)
    own = present(opened.header, overrides) if is_paired else overrides
    table, found, names = _find_roles(opened, own, answers, unit is not None)

    frame, verbatim = load_roles(table, found)
    rows = Rows(table, found, frame)
    rows.drop_non_data()
    learners = rows.number_learners()
    rows.grade(pass_mark, None if right_answer is None else as_id(right_answer))
    rows.require_ids()
    if rows.frame.empty and not may_be_empty:
        what = "answers" if answers else "questions"
        raise KtsimError(f"{table.name} has no {what} below its header. Export it again.")
    if not answers:
        rows.add_plan(unit)
    rows.sort(time_format, unit)
    source_rows = rows.frame.index
    if answers:
        rows.drop_copies()
    rows.merge()
    rows.add_seconds(even_if_still=is_paired)

    kept = rows.frame if "question" in frame else rows.frame.assign(question=rows.frame["skill"])
    skill_table = None if skills is None else read_skill_table(skills, overrides, encoding)
    if skill_table:
        kept = skill_table.apply(kept, table.name, rows.counts, is_paired)
        names["skill"] = "the table of skills"
        verbatim.pop("skill", None)
    by_time = "order" in kept or ("time" in kept and bool(kept["time"].min() < kept["time"].max()))
    return Log(
        name=table.name,
        path=None if isinstance(source, pd.DataFrame) else as_path(source),
        frame=kept[[name for name in COLUMNS if name in kept]].reset_index(drop=True),
        learners=learners,
        counts=rows.counts,
        layout=found.layout_name,
        columns=names,
        notes=found.notes + ([] if is_paired else _fallbacks(rows, names, by_time, overrides)),
        by_time=by_time,
        tells_time=rows.tells_time,
        doubt=rows.doubt,
        has_twins=rows.has_twins,
        skills_sha256=skill_table.sha256 if skill_table else None,
        source_rows=source_rows if table is opened and not found.layout.lists else None,
        answer_rows=rows.gone_to,
        verbatim=verbatim if rows.frame.index.equals(frame.index) else {},
    )


def _find_roles(
    table: Table, overrides: Overrides, answers: bool, has_unit: bool
) -> tuple[Table, Columns, dict[str, str]]:
    """The table with a row for each answer, its roles, and their names in the source."""
    unused = {} if answers else dict.fromkeys(["correct", "out_of"])
    found = find_columns(table, {**overrides, **unused}, has_unit, answers)
    given = [role for role, name in overrides.items() if name and role not in unused]
    if answers and set(given) <= found.roles.keys() and (long := as_long(table, found)):
        return long
    is_alone = found.layout.one_learner or overrides.get("learner", "") is None
    needed = ["learner"] if answers and not is_alone else []
    needed += [] if "skill" in found.roles else ["question"]
    require_columns(table, found, [*needed, *["correct"] * answers, *given])
    return table, found, found.names(table.header)


def _fallbacks(rows: Rows, names: dict[str, str], by_time: bool, overrides: Overrides) -> list[str]:
    if not by_time:
        return [] if "time" in overrides else ["no time to sort by"]
    if rows.doubt:
        return ["the day and the month may be swapped, which changes no gap"]
    if not rows.tells_time and not is_named(names["time"], ORDER_NAMES):
        return [f"if the times have a unit, give it, as in {setting('time_unit', 's')}"]
    return []
