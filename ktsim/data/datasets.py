"""The options of the `dataset` group, each loaded as a log and perhaps a separate test log."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pandas as pd

from ktsim import limits
from ktsim.data import downloads
from ktsim.data.cloze import cloze_experiment
from ktsim.data.reading.cells import SKILL_SEPARATOR, relabel
from ktsim.data.reading.log import Log, read
from ktsim.errors import Count, KtsimError, Seed, checked, listing, settings_under
from ktsim.files import sha256_of


class ReadingError(KtsimError):
    """From a file that `dataset.*` names, with advice in terms of that group."""


@dataclass(frozen=True)
class Dataset:
    log: Log
    test_log: Log | None = None
    min_answers: int | None = None  # overrides the filter, for data that was published filtered


def load_dataset(settings: Mapping[str, Any]) -> Dataset:
    options = {k: v for k, v in settings.items() if k != "name"}
    if settings["name"] == "cloze":
        return Dataset(replace(read(cloze_experiment()), name="cloze"), min_answers=1)
    if settings["name"] in downloads.PUBLISHED:
        return _published(settings["name"])
    return _file(**options) if settings["name"] == "file" else _demo(**settings)


def describe(log: Log) -> dict[str, Any]:
    """What was read, with a hash of the file or else of the table."""
    if log.path:
        digest = sha256_of(log.path)
    else:
        digest = hashlib.sha256(
            pd.util.hash_pandas_object(log.frame).to_numpy().tobytes()
        ).hexdigest()
    return {"source": log.name, "sha256": digest, **log.facts, **log.counts}


@checked
def _demo(name: str, seed: Seed, learners: Count, answers: Count) -> Dataset:
    from ktsim.data.demo import DATASETS

    if name not in DATASETS:
        raise KtsimError(f"No dataset {name!r}. For a log of your own, use dataset=file.")
    limits.refuse_above(limits.ROWS, learners * answers, "Answers", "Lower dataset.learners.")
    log = DATASETS[name](seed).log(seed, learners, answers)
    return Dataset(replace(read(log), name=name))


def reading_options(settings: Mapping[str, Any]) -> dict[str, Any]:
    """From a command's settings, in which null is unset and false switches a column off."""
    options = {name: value for name, value in settings.items() if value is not None}
    named = {
        role: None if name is False else str(name)
        for role, name in options.pop("columns", {}).items()
        if name is not None
    }
    texts = {name: str(options[name]) for name in ("skills", "sheet") if name in options}
    return options | texts | ({"columns": named} if named else {})


def _file(path: str | None, test_path: str | None, **settings: Any) -> Dataset:
    if path is None:
        raise KtsimError("dataset=file needs a log. Add dataset.path=answers.csv.")
    log = _read_file(path, settings)
    if test_path is None:
        return Dataset(log)
    test_log = _read_file(test_path, settings)
    if len(shared := log.learners.intersection(test_log.learners)):
        raise KtsimError(
            f"{path} and {test_path} share learners ({listing(shared, most=3)}), which would "
            "flatter the scores. Keep each in one file, or leave dataset.test_path out."
        )
    return Dataset(log, test_log)


@settings_under("dataset")
def _read_file(path: str, settings: Mapping[str, Any]) -> Log:
    try:
        return read(str(path), **reading_options(settings))
    except KtsimError as error:
        raise ReadingError(error) from None


def _published(name: str) -> Dataset:
    paths = downloads.fetch(name)
    log, test_log = read(paths[downloads.TRAIN]), read(paths[downloads.TEST])
    if matrix := paths.get(downloads.SKILL_MATRIX):
        log, test_log = _with_real_skills(log, matrix), _with_real_skills(test_log, matrix)
    return Dataset(log, test_log, min_answers=1)


def _with_real_skills(log: Log, matrix_path: Path) -> Log:
    """The published skill column names combinations; the question-by-skill matrix has the parts."""
    from scipy.sparse import load_npz

    skills = load_npz(matrix_path).tolil().rows
    questions = log.frame["question"].array
    labels = [
        SKILL_SEPARATOR.join(map(str, skills[int(q)])) if q else "" for q in questions.categories
    ]
    return replace(log, frame=log.frame.assign(skill=relabel(questions.codes, labels)))
