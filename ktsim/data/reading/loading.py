"""From a table's columns to one column for each role."""

from concurrent.futures import ThreadPoolExecutor
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from ktsim.data.reading import cells, grading
from ktsim.data.reading.roles import Columns
from ktsim.data.reading.skills import as_skills
from ktsim.data.reading.table import Table, refuse_many_rows
from ktsim.errors import KtsimError

TIMES = ("time", "order")


def load_roles(table: Table, found: Columns) -> tuple[pd.DataFrame, dict[str, pd.Series]]:
    """The roles, and `is_answer` for a layout with a filter, indexed by the source's row.

    Also the source's columns of text that needed no tidying, to save spelling them out again.
    """
    id_roles = {role: places for role, places in found.roles.items() if role not in TIMES}
    places = sorted({at for each in id_roles.values() for at in each} | found.only_where.keys())
    loaded = table.load([*places, *(at for role in TIMES for at in found.roles.get(role, []))])
    table.loaded.clear()
    if found.layout.lists:
        loaded = _explode(table, loaded, found.roles.get("learner", []))
    with ThreadPoolExecutor(pa.cpu_count()) as pool:
        factorised = pool.map(cells.distinct_cells, [loaded[at] for at in places])
    distinct = dict(zip(places, factorised, strict=True))
    ids = {at: cells.tidy_ids(*distinct[at]) for at in places}

    frame: dict[str, Any] = {}
    verbatim = {}
    for role, (first, *others) in id_roles.items():
        parts = [ids[at] for at in (first, *others)]
        if role == "learner":  # each of several samples is a learner; a lone one needs no number
            parts[1:] = [part for part in parts[1:] if (part.categories != "").sum() > 1]
        if role == "skill":
            frame[role] = as_skills(parts, table.header[first], found.layout)
        elif role == "is_repeat":
            frame[role] = grading.grades(parts[0]) == grading.RIGHT
            continue
        else:
            column = cells.combine(parts, lambda pair: " / ".join(filter(None, pair)))
            labels = cells.spelt_alike(column.categories)
            frame[role] = (
                column if labels is column.categories else cells.relabel(column.codes, labels)
            )
        # Rows from lists share their index, so it would not show that they were reordered.
        is_one_text = not (others or found.layout.lists) and loaded[first].dtype == "str"
        if is_one_text and frame[role].categories.equals(distinct[first][1]):
            verbatim[role] = loaded[first]
    for role in TIMES:
        if role in found.roles:
            frame[role] = _time(*(loaded[at] for at in found.roles[role])).array
    for at, value in found.only_where.items():
        frame["is_answer"] = grading.grades(ids[at]) == grading.grade(value)
    return pd.DataFrame(frame, loaded[places[0]].index, copy=False), verbatim


def _time(moment: pd.Series, time_of_day: pd.Series | None = None) -> pd.Series:
    if time_of_day is None:
        return moment
    date = cells.as_text(moment).str.strip().str.removesuffix(" 00:00:00")
    return date + " " + cells.as_text(time_of_day).str.strip()


def _explode(
    table: Table, loaded: dict[int, pd.Series], learner: list[int]
) -> dict[int, pd.Series]:
    """From a row of lists for each learner to a row for each answer."""
    listed = [at for at in loaded if at not in learner]
    texts = {at: cells.as_text(loaded[at]).fillna("") for at in listed}
    for text in texts.values():
        commas = pc.sum(pc.count_substring(pa.array(text, pa.large_string()), ","), min_count=0)
        refuse_many_rows(table.name, len(text) + commas.as_py())
    lists = {at: text.str.split(",") for at, text in texts.items()}
    lengths = pd.DataFrame({at: column.str.len() for at, column in lists.items()})
    if (uneven := lengths.nunique(axis="columns") > 1).any():
        raise KtsimError(
            f"{table.place(int(uneven.argmax()))}: the lists differ in length. Mend or delete "
            "that row; if it is the last, the file may have been cut short."
        )
    exploded = {at: column.explode().astype("str") for at, column in lists.items()}
    return exploded | {at: loaded[at].repeat(lengths.iloc[:, 0]) for at in learner}
