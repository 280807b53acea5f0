"""Find rows that are copies of others. Taken for retries, they would leak their answer."""

from collections.abc import Callable

import numpy as np
import pandas as pd

ENOUGH = 20  # so many equal rows, in a log with next to no other ties, are not there by chance

Witnesses = Callable[[pd.Index], pd.DataFrame]  # other columns of the source, at these rows


def across_samples(log: pd.DataFrame) -> np.ndarray | None:
    """For each row, the first row of the same answer in any sample; None if it is always itself."""
    if "sample" not in log or log["sample"].nunique() < 2:
        return None
    keys = _keys(log)
    # Equal rows within one sample are retries, so the second matches the second of another sample.
    turn = (
        keys.assign(sample=log["sample"].array.codes)
        .groupby([*keys, "sample"], dropna=False, observed=True)
        .cumcount()
    )
    first = _first_of(keys.assign(turn=turn))
    return None if (first == np.arange(len(log))).all() else first


def exact_copies(
    log: pd.DataFrame, is_fine: Callable[[], bool], witnesses: Witnesses
) -> tuple[np.ndarray | None, int]:
    """For each row of a sorted log, the first row of which it is a copy; None if there are none.

    Also how many rows equal an earlier one, time and all, and yet are kept as retries.
    """
    rows = _tied_rows(log)
    if not len(rows):
        return None, 0
    tied = log.iloc[rows]
    keys = _keys(tied)
    equal = int(keys.duplicated().sum())
    if not equal:
        return None, 0
    distinct = (
        keys.drop(columns="skill", errors="ignore").drop_duplicates()
        if "question" in keys
        else keys.drop_duplicates()
    )
    other_ties = int(distinct.duplicated(["learner", "time"]).sum())
    changed = int(distinct.drop(columns="correct").duplicated().sum())
    # A fine time may still be that of a whole sitting. Then real retries change their answer often.
    by_sitting = 4 * changed >= max(equal, 12) or (changed and 2 * other_ties > len(log) - equal)
    stand_out = equal >= ENOUGH and ENOUGH * other_ties <= equal
    if not (stand_out or (is_fine() and not by_sitting)):
        return None, 0
    others = witnesses(tied.index).reset_index(drop=True)
    first = np.arange(len(log))
    first[rows] = rows[_first_of(pd.concat([keys, others], axis="columns"))]
    copies = int((first != np.arange(len(log))).sum())
    return first if copies else None, equal - copies


def _tied_rows(log: pd.DataFrame) -> np.ndarray:
    """The rows that share their learner and time with another. Equal times are neighbours."""
    column, learners = log["time"], log["learner"].array.codes
    known = np.flatnonzero(column.notna()) if column.hasnans else None
    if known is not None:
        column, learners = column.iloc[known], learners[known]
    times = column.to_numpy(f"{column.dtype.kind}8[us]" if column.dtype.kind in "mM" else None)
    again = np.flatnonzero(times[1:] == times[:-1])  # the next has the same time
    if len(again) in (0, len(times) - 1) and len(times) > ENOUGH:  # a constant is no time at all
        return again[:0]
    in_a_run = np.zeros(len(times), bool)
    in_a_run[again] = in_a_run[again + 1] = True
    rows = np.flatnonzero(in_a_run)
    runs = np.cumsum(np.append(False, times[rows[1:]] != times[rows[:-1]]))[: len(rows)]
    keys = runs * (int(learners.max(initial=0)) + 1) + learners[rows]
    order = keys.argsort(kind="stable")
    twins = np.flatnonzero(np.diff(keys[order]) == 0)
    rows = rows[np.union1d(order[twins], order[twins + 1])]
    return rows if known is None else known[rows]


def _keys(log: pd.DataFrame) -> pd.DataFrame:
    ids = {role: log[role].array.codes for role in ("learner", "question", "skill") if role in log}
    return pd.DataFrame(
        ids | {role: log[role].array for role in ("correct", "time") if role in log}
    )


def _first_of(keys: pd.DataFrame) -> np.ndarray:
    groups = keys.groupby(list(keys), sort=False, dropna=False, observed=True).ngroup().to_numpy()
    return np.unique(groups, return_index=True)[1][groups]
