"""Merge rows that repeat one answer for each of its skills. Left apart, they leak the answer."""

import numpy as np
import pandas as pd

from ktsim.data.reading.cells import SKILL_SEPARATOR, join_skills, relabel
from ktsim.data.sequences import group_rows


def number_answers(log: pd.DataFrame, time_is_id: bool) -> np.ndarray | None:
    """For each row, the first row of the same answer; None if no two rows are one answer."""
    if "is_repeat" in log and "skill" in log and not log.empty:
        return _marked_repeats(log)
    if log.empty or "skill" not in log or not (time_is_id or _questions_vary_in_skill(log)):
        return None
    order = group_rows(log["learner"].array.codes)
    rows = log.iloc[order]
    moment = _runs(rows, ["learner", "time"] if "time" in log else ["learner"])
    if time_is_id and "time" in log:
        same = [name for name in ("question", "correct") if name in log]
        keys = rows[same].assign(moment=moment)
    elif "question" not in log:
        # With no question to go by, rows that share a time are one answer only if all such agree.
        if "time" not in log or _runs(rows, ["learner", "time", "correct"])[-1] != moment[-1]:
            return None
        keys = _with_occurrence(rows, pd.DataFrame({"moment": moment}, rows.index))
    else:
        if "time" not in log or rows["time"].nunique() == 1:
            moment = _runs(rows, ["learner", "question", "correct"])
        keys = _with_occurrence(rows, rows[["question", "correct"]].assign(moment=moment))
    shared = np.bincount(moment)[moment] > 1
    first = np.arange(len(log))
    suspects = keys[shared].assign(row=order[shared])
    alike = suspects.groupby(list(keys), sort=False, observed=True)
    first[order[shared]] = alike["row"].transform("first")
    return None if (first == np.arange(len(log))).all() else first


def merge_answers(log: pd.DataFrame, first: np.ndarray) -> pd.DataFrame:
    """Keep each answer's first row, with the skills of all its rows."""
    codes, labels = log["skill"].array.codes.astype(np.int64), list(log["skill"].array.categories)
    is_first = first == np.arange(len(log))
    repeats = np.flatnonzero(~is_first)
    turns = pd.Series(repeats).groupby(first[repeats]).cumcount().to_numpy()
    for turn in range(turns.max() + 1):
        rows, width = repeats[turns == turn], len(labels)
        merged, pairs = pd.factorize(codes[first[rows]] * width + codes[rows])
        codes[first[rows]] = width + merged
        labels += [join_skills([labels[pair // width], labels[pair % width]]) for pair in pairs]
    return log[is_first].assign(skill=relabel(codes[is_first], labels))


def _marked_repeats(log: pd.DataFrame) -> np.ndarray | None:
    order = group_rows(log["learner"].array.codes)
    rows = log.iloc[order]
    runs = _runs(rows, [name for name in ("learner", "question", "correct") if name in log])
    opens = ~rows["is_repeat"].to_numpy() | (np.diff(runs, prepend=-1) != 0)
    first = np.empty(len(log), np.int64)
    first[order] = order[opens][opens.cumsum() - 1]
    return None if opens.all() else first


def _questions_vary_in_skill(log: pd.DataFrame) -> bool:
    if "question" not in log:
        return True
    questions, skills = log["question"].array, log["skill"].array.codes
    last_skill = np.zeros(len(questions.categories), skills.dtype)
    last_skill[questions.codes] = skills
    return bool((last_skill.take(questions.codes) != skills).any())


def _runs(rows: pd.DataFrame, names: list[str]) -> np.ndarray:
    """Number the runs of neighbouring rows that agree in these columns."""
    changes = np.zeros(len(rows), bool)
    for name in names:
        column = rows[name].array
        values = column.codes if isinstance(column, pd.Categorical) else column.to_numpy()
        changes[1:] |= values[1:] != values[:-1]
    return changes.cumsum()


def _with_occurrence(rows: pd.DataFrame, keys: pd.DataFrame) -> pd.DataFrame:
    """A skill that comes again marks a retry, and a row with a list of skills is already whole."""
    skills = rows["skill"].array
    alike = keys.assign(skill=skills).groupby([*keys, "skill"], sort=False, observed=True)
    occurrence = alike.cumcount()
    is_list = np.asarray(skills.categories.str.contains(SKILL_SEPARATOR))[skills.codes]
    return keys.assign(occurrence=np.where(is_list, -1 - np.arange(len(rows)), occurrence))
