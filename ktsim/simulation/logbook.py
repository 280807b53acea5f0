"""From the steps of a class to the rows of a log."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from ktsim import limits
from ktsim.data.reading.clock import FIRST_UNIX
from ktsim.data.sequences import offsets_of
from ktsim.data.vocabulary import Encoded, Vocabulary, spell_skills
from ktsim.models.base import Tracer
from ktsim.simulation.classroom import Answers, Choice

FIRST_DAY = pd.Timestamp("2001-01-01").timestamp()  # of learners who bring no times


class LogBook:
    """Writes the parts of one log: learner, question, correct, skill and, with a clock, time."""

    def __init__(self, tracer: Tracer, pretests: Encoded) -> None:
        vocabulary, everyone = tracer.vocabulary, np.arange(len(pretests.learners))
        self._learners = pd.Categorical.from_codes(everyone, pretests.learners)
        self._questions = pd.CategoricalDtype(vocabulary.questions)
        self._skills = _skill_labels(vocabulary)
        self._pace = vocabulary.clock.pace if vocabulary.clock and tracer.uses_clock else None
        self._began, self._unit = _origins(pretests)

    def part(self, rows: slice, steps: Iterator[tuple[Choice, Answers]]) -> pd.DataFrame:
        """Of these learners, who were asked items of `vocabulary.usual`."""
        lengths, packed, seconds = _by_learner(steps, rows.stop - rows.start, self._pace)
        asked, learners, skills = (packed >> 1) - 1, self._learners, self._skills
        part = {
            "learner": _labelled(learners.codes[rows].repeat(lengths), learners.dtype),
            "question": _labelled(asked, self._questions),
            "correct": packed & 1,
            "skill": _labelled(skills.codes.take(asked), skills.dtype),
        }
        if self._pace is not None:
            seconds += self._began[rows].repeat(lengths)
            part["time"] = (seconds * 1e3).round().astype(np.int64).view(self._unit)
        return pd.DataFrame(part, copy=False)


def _by_learner(
    steps: Iterator[tuple[Choice, Answers]], size: int, pace: float | None
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """How many answers each learner gave. Then, learner by learner, each answer's item times 2
    plus its result, and with a pace its seconds since the start."""
    now, lengths, kept, total = np.zeros(size), np.zeros(size, np.int32), [], 0
    for choice, answers in steps:
        rows = np.flatnonzero(asked := choice.questions >= 0)
        lengths += asked
        total += len(rows)
        limits.refuse_above(limits.ROWS, total, "Answers", "Ask fewer questions.")
        if pace is not None:
            now += asked * pace if choice.wait is None else asked * pace + choice.wait
        values = 2 * choice.questions[rows] + answers.correct[rows]
        kept.append((rows.astype(np.int32), values, None if pace is None else now[rows]))

    places = offsets_of(lengths)[:-1]
    packed, seconds = np.empty(total, np.int32), np.empty(0 if pace is None else total)
    for who, values, times in kept:
        at = places[rows := who.astype(np.intp)]
        packed[at], places[rows] = values, at + 1
        if times is not None:
            seconds[at] = times
    return lengths, packed, seconds


def _labelled(codes: np.ndarray, labels: pd.CategoricalDtype) -> pd.Categorical:
    return pd.Categorical.from_codes(codes, dtype=labels, validate=False)


def _origins(pretests: Encoded) -> tuple[np.ndarray, str]:
    """When each pre-test ended, and whether its clock tells dates or only lengths of time."""
    given, seconds = pretests.sequences, pretests.seconds
    if seconds is None or not len(seconds):
        return np.full(len(given), FIRST_DAY), "datetime64[ms]"
    ends = np.where(given.lengths > 0, seconds[given.offsets[1:] - 1], seconds.max())
    return ends, "datetime64[ms]" if seconds.max() >= FIRST_UNIX else "timedelta64[ms]"


def _skill_labels(vocabulary: Vocabulary) -> pd.Categorical:
    """Each question's usual skills, as a log spells them."""
    lists, codes = np.unique(vocabulary.usual.skills[1:], axis=0, return_inverse=True)
    labels = spell_skills(lists, vocabulary.skills)
    return pd.Categorical.from_codes(codes.ravel(), pd.Index(labels, dtype="str"))
