"""Tables with a column for each question, turned into a row for each answer."""

import functools
import re
from dataclasses import dataclass

import numpy as np
import pandas as pd

from ktsim.data.reading import grading
from ktsim.data.reading.cells import as_id, as_ids, as_number, relabel
from ktsim.data.reading.layouts import (
    NOT_QUESTIONS,
    ROW_LABELS,
    SUMMARY_ROWS,
    USUAL_NAMES,
    find_all,
    find_names,
    is_named,
)
from ktsim.data.reading.roles import Columns
from ktsim.data.reading.table import Table, sample, table_of
from ktsim.errors import KtsimError, listing

NAME_PARTS = ["(sur|last|family)name", "(first|given)name"]


@dataclass(frozen=True)
class Question:
    id: str
    at: int
    out_of: str = ""


def as_long(table: Table, found: Columns) -> tuple[Table, Columns, dict[str, str]] | None:
    """If this is such a table: the long one, its roles, and where they came from."""
    header, roles = table.header, dict(found.roles)
    if found.layout.question_headers:
        questions = _headed_questions(header, found.layout.question_headers)
        if not questions:
            return None
    elif found.layout_name != "plain" or "question" in roles or _is_long(table, found):
        return None
    else:
        roles = {role: roles[role] for role in ("learner", "time", "order") if role in roles}
        questions = []
    if "learner" not in roles:
        parts = [at for name in NAME_PARTS for at in find_names(header, [name])]
        usual = [name for tier in USUAL_NAMES["learner"] for name in tier]
        roles["learner"] = find_names(header, usual) or parts or label_column(table)
    if not found.layout.question_headers:
        taken = {at for places in roles.values() for at in places}
        questions = [Question(header[at].strip(), at) for at in mark_columns(table, taken)]
        if len(questions) < 2 or not _is_matrix(table, roles, len(questions)):
            return None
        found = Columns("matrix")
        used = {*taken, *(question.at for question in questions), _index(table)}
        if others := [name for at, name in enumerate(header) if at not in used]:
            found.notes.append(f"not {listing(others, 5)} as questions")
    ids = pd.Index([question.id for question in questions])
    if ids.has_duplicates:
        raise KtsimError(
            f"{table.name}: two columns are named {ids[ids.duplicated()][0]!r}. Keep one."
        )

    names = Columns(found.layout_name, roles).names(header)
    names["learner"] = names["learner"] or "the rows"
    names["question"] = f"{len(ids)} columns, {ids[0]} to {ids[-1]}"
    long = _melt(table, roles, questions, found.notes)
    places: dict[str, list[int]] = {}
    for at, role in enumerate(long.header):
        places.setdefault(role, []).append(at)
    return long, Columns(found.layout_name, places, notes=found.notes), names


def label_column(table: Table) -> list[int]:
    """The column that names a matrix's rows: by its header, or as the first and no mark."""
    named = [places for places in find_all(table.header, ROW_LABELS) if _has_text(table, places[0])]
    if named and named[0][0] != _index(table):
        return named[0][:1]
    first = table.preview[0].map(as_id)
    is_label = not all(map(_is_mark, first)) and first[first != ""].is_unique
    if is_label and not is_named(table.header[0], NOT_QUESTIONS) and not _has_kin(table.header):
        return [0]
    return named[0][:1] if named else []


def mark_columns(table: Table, taken: set[int]) -> list[int]:
    """The columns of marks. One with an odd cell counts too, so that it is refused and not lost,
    if it stands among them or is named like them."""
    free = [
        at
        for at, name in enumerate(table.header)
        if at not in taken and not is_named(name, [*NOT_QUESTIONS, *ROW_LABELS])
    ]
    first_rows = table.preview[free].to_numpy(object).T
    if (likely := sum(all(map(_is_mark, map(as_id, cells))) for cells in first_rows)) < 2:
        return []
    table.refuse_many_cells(likely)
    values = {at: _distinct(column) for at, column in table.load_readable(free).items()}
    marks = [at for at, cells in values.items() if any(cells) and all(map(_is_mark, cells))]
    if not marks:
        return []
    stems = {_stem(table.header[at]) for at in marks}
    return [at for at in free if marks[0] <= at <= marks[-1] or _stem(table.header[at]) in stems]


def _distinct(column: pd.Series) -> list[str]:
    cells = column if column.dtype == object else column.unique()  # objects may be lists
    return [as_id(cell).strip() for cell in cells.tolist()]


@functools.lru_cache(maxsize=4096)
def _is_mark(cell: str) -> bool:
    return grading.grade(cell) != grading.UNREADABLE


def _stem(name: str) -> str:
    return re.sub(r"\d+\w?", "0", name.strip().casefold())


def _has_kin(header: list[str]) -> bool:
    return _stem(header[0]) in map(_stem, header[1:])


def _has_text(table: Table, at: int) -> bool:
    return table.preview.empty or any(as_id(cell).strip() for cell in table.preview[at])


def _index(table: Table) -> int | None:
    """Where a DataFrame's index stands."""
    return len(table.header) - 1 if not table.stem and table.header[-1:] == ["index"] else None


def _is_long(table: Table, found: Columns) -> bool:
    """Whether a column is itself the answers, and not their total."""
    if "correct" not in found.roles:
        return False
    at = found.roles["correct"][0]
    return "skill" in found.roles or (
        not is_named(table.header[at], NOT_QUESTIONS)
        and all(map(_is_mark, as_ids(sample(table.column(at))).unique()))
    )


def _is_matrix(table: Table, roles: dict[str, list[int]], questions: int) -> bool:
    """A long log under unknown names may have two columns of 0 and 1, but it repeats learners."""
    taken = {at for places in roles.values() for at in places}
    others = -questions + sum(
        at not in taken and not is_named(name, [*NOT_QUESTIONS, *ROW_LABELS])
        for at, name in enumerate(table.header)
    )
    if not roles["learner"] or roles["learner"] == [_index(table)]:
        return not others
    learners = _labels(table, roles["learner"])
    learners = learners[learners != ""]
    return questions >= max(5, 3 * others) or len(learners.unique()) > 0.75 * len(learners)


def _headed_questions(header: list[str], pattern: str) -> list[Question]:
    questions: list[Question] = []
    for at, name in enumerate(header):
        if not (match := re.fullmatch(pattern, name.strip())):
            continue
        if "out_of" in match.groupdict():
            questions.append(Question(match["question"], at, match["out_of"]))
        elif at + 1 < len(header) and as_number(out_of := _as_written(header, at + 1)) >= 0:
            questions.append(Question(match["question"], at + 1, out_of))
    return questions


def _as_written(header: list[str], at: int) -> str:
    """pandas tells equal headers apart as 1.0, 1.0.1, 1.0.2."""
    name, _, count = header[at].rpartition(".")
    before = name if count == "1" else f"{name}.{int(count) - 1}" if count.isdigit() else None
    return name if name in header[:at] and before in header[:at] else header[at]


def _labels(table: Table, places: list[int]) -> pd.Categorical:
    parts = [pd.Series(as_ids(table.column(at))).astype("str") for at in places]
    return as_ids(parts[0].str.cat(parts[1:], sep=" ") if parts[1:] else parts[0])


def _melt(
    table: Table, roles: dict[str, list[int]], questions: list[Question], notes: list[str]
) -> Table:
    table.refuse_many_cells(len(questions))
    loaded = table.load(
        [*(q.at for q in questions), *(at for each in roles.values() for at in each)]
    )
    marks = as_ids(pd.concat([loaded[question.at] for question in questions], ignore_index=True))
    height, width = len(marks) // len(questions), len(questions)
    codes = marks.codes.reshape(width, height).T
    is_empty = np.asarray(marks.categories == "")[codes].all(axis=1)
    if roles["learner"]:
        learners = _labels(table, roles["learner"])
    else:  # The file's name keeps these learners apart from those of a second file.
        numbers = np.cumsum(~is_empty)
        learners = as_ids(pd.Series([f"{table.stem}-{n}" for n in numbers], dtype="str"))
        learners = relabel(np.where(is_empty, -1, learners.codes), [*learners.categories, ""])
    is_summary = _summary_rows(table, learners)
    if is_summary.any():
        notes.append(f"without {is_summary.sum()} row(s) of totals or averages")
    rows = np.flatnonzero(~is_summary & ~(is_empty & (learners == "")))
    which, each = np.tile(np.arange(width, dtype=np.int32), len(rows)), rows.repeat(width)
    columns = [
        ("learner", learners.take(each)),
        ("question", relabel(which, [question.id for question in questions])),
        ("correct", relabel(codes[rows].ravel(), marks.categories)),
    ]
    if any(question.out_of for question in questions):
        columns.append(("out_of", relabel(which, [question.out_of for question in questions])))
    for role in ("time", "order"):
        columns += [(role, loaded[at].array.take(each)) for at in roles.get(role, [])]
    frame = pd.DataFrame(dict(enumerate(values for _, values in columns)), copy=False)

    def place(cell: int) -> str:
        return f"{table.place(int(rows[cell // width]))}, question {questions[cell % width].id!r}"

    return table_of(table.name, frame.set_axis([role for role, _ in columns], axis=1), place)


def _summary_rows(table: Table, learners: pd.Categorical) -> np.ndarray:
    """Totals and averages, whose label stands for the learner or in the first column."""

    def is_summary(labels: pd.Categorical) -> np.ndarray:
        return labels.isin([name for name in labels.categories if is_named(name, SUMMARY_ROWS)])

    if not (is_nobody := learners == "").any():
        return is_summary(learners)
    names = find_names(table.header, NAME_PARTS)
    opening = table.load_readable([*range(min(3, len(table.header))), *names])
    return is_summary(learners) | (
        is_nobody & np.any([is_summary(as_ids(column)) for column in opening.values()], axis=0)
    )
