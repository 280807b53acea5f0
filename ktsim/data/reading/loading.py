"""From a table's columns to one column for each role."""

from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from ktsim.data.reading import cells
from ktsim.data.reading.layouts import Columns, Layout
from ktsim.data.reading.tables import Table
from ktsim.errors import KtsimError


def load_roles(table: Table, found: Columns) -> tuple[pd.DataFrame, dict[str, pd.Series]]:
    """The roles, and `is_answer` for a layout with a filter, indexed by the source's row.

    Also the source's columns of text that needed no tidying, to save spelling them out again.
    """
    id_roles = {role: places for role, places in found.roles.items() if role != "time"}
    places = sorted({at for each in id_roles.values() for at in each} | found.only_where.keys())
    loaded = table.load(sorted({*places, *found.roles.get("time", [])}))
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
        if role == "skill":
            frame[role] = _skills(parts, found.layout)
        else:
            frame[role] = cells.combine(parts, lambda pair: " / ".join(filter(None, pair)))
        # Rows from lists share their index, so it would not show that they were reordered.
        is_one_text = not (others or found.layout.lists) and loaded[first].dtype == "str"
        if is_one_text and frame[role].categories.equals(distinct[first][1]):
            verbatim[role] = loaded[first]
    if "time" in found.roles:
        frame["time"] = _time(*(loaded[at] for at in found.roles["time"])).array
    for at, value in found.only_where.items():
        grades = np.array([cells.grade(cell, None) for cell in ids[at].categories])
        frame["is_answer"] = (grades == cells.grade(value, None))[ids[at].codes]
    return pd.DataFrame(frame, loaded[places[0]].index, copy=False), verbatim


def _time(moment: pd.Series, time_of_day: pd.Series | None = None) -> pd.Series:
    if time_of_day is None:
        return moment
    date = moment.astype("str").str.strip().str.removesuffix(" 00:00:00")
    return date + " " + time_of_day.astype("str").str.strip()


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
    """From a row of lists for each learner to a row for each answer."""
    listed = [at for at in loaded if at not in learner]
    lists = {at: loaded[at].astype("str").fillna("").str.split(",") for at in listed}
    lengths = pd.DataFrame({at: column.str.len() for at, column in lists.items()})
    if (uneven := lengths.nunique(axis="columns") > 1).any():
        raise KtsimError(
            f"{table.place(int(uneven.argmax()))}: the lists differ in length. Mend or delete "
            "that row; if it is the last, the file may have been cut short."
        )
    exploded = {at: column.explode().astype("str") for at, column in lists.items()}
    return exploded | {at: loaded[at].repeat(lengths.iloc[:, 0]) for at in learner}
