"""From a table in any known layout to one row per answer, in answer order."""

import logging
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd
import pyarrow as pa

from ktsim.data.reading.layouts import find_columns, require_columns
from ktsim.data.reading.loading import load_roles
from ktsim.data.reading.rows import Rows
from ktsim.data.reading.tables import Source, open_table
from ktsim.errors import KtsimError, Positive, checked

logger = logging.getLogger(__name__)

Role = Literal["learner", "question", "skill", "correct", "time"]
COLUMNS = ("learner", "question", "correct", "skill", "time")


@dataclass(frozen=True)
class Log:
    """A table that has been read. Its id columns are categorical, and a blank is ""."""

    name: str
    path: Path | None
    frame: pd.DataFrame
    learners: pd.Index  # in order of appearance, even those with no answer left
    counts: dict[str, int]  # what was read, merged and dropped
    layout: str
    source_rows: pd.Index  # the source's rows that hold answers
    answer_rows: np.ndarray | None  # for each of those its row of `frame`, if not its own place
    verbatim: dict[str, pd.Series]  # the source's own columns, where they equal those of `frame`

    def report_changes(self) -> None:
        if len(self.counts) > 1:
            logger.warning("%s: %s", self.name, spell_counts(self.counts))

    def spread(self, values: np.ndarray, rows: int) -> np.ndarray:
        """From a value for each answer to one for each row of the source; NaN if it was dropped."""
        spread = np.full(rows, np.nan)
        spread[self.source_rows] = values if self.answer_rows is None else values[self.answer_rows]
        return spread


def spell_counts(counts: dict[str, Any]) -> str:
    return "; ".join(f"{count:,} {what}" for what, count in counts.items() if type(count) is int)


def read_log(source: Source, **options: Any) -> pd.DataFrame:
    """Read answers from a file or a DataFrame: one row per answer, in answer order.

    The columns are `learner`, `question` and `correct`, then `skill` (several joined by `~~`) and
    `time` where the source has them. The options are `columns`, `encoding`, `sheet`,
    `time_format` and `pass_mark`. `attrs["counts"]` says what was read, merged and dropped.
    """
    log = read(source, **options)
    log.report_changes()

    def spell_out(name: str, column: pd.Series) -> Any:
        if not isinstance(ids := column.array, pd.Categorical):
            return column.astype(np.int64) if name == "correct" else column  # sums of int8 overflow
        if name in log.verbatim:
            return log.verbatim[name].array
        return pd.array(pa.array(ids.categories).take(ids.codes), "str")

    with ThreadPoolExecutor(pa.cpu_count()) as pool:
        columns = {name: pool.submit(spell_out, name, log.frame[name]) for name in log.frame}
    frame = pd.DataFrame({name: column.result() for name, column in columns.items()}, copy=False)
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

    frame, verbatim = load_roles(table, found)
    rows = Rows(table, found, frame)
    rows.drop_non_data()
    learners = rows.number_learners()
    rows.grade(pass_mark)
    rows.require_ids()
    if rows.frame.empty and not may_be_empty:
        what = "answers" if answers else "questions"
        raise KtsimError(f"{table.name} has no {what} below its header. Export it again.")
    rows.sort(time_format)
    source_rows = rows.frame.index
    answer_rows = rows.merge()

    answered = (
        rows.frame if "question" in frame else rows.frame.assign(question=rows.frame["skill"])
    )
    return Log(
        name=table.name,
        path=None if isinstance(source, pd.DataFrame) else Path(source).expanduser(),
        frame=answered[[name for name in COLUMNS if name in answered]].reset_index(drop=True),
        learners=learners,
        counts=rows.counts,
        layout=found.layout_name,
        source_rows=source_rows,
        answer_rows=answer_rows,
        verbatim=verbatim if rows.frame.index.equals(frame.index) else {},
    )
