"""From the user's pre-tests and questions to sequences, refusing what cannot be simulated."""

import logging
from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from ktsim import limits
from ktsim.data.reading.log import Log, read
from ktsim.data.reading.tables import Source
from ktsim.data.sequences import Bank, Sequences
from ktsim.data.vocabulary import Encoded, Vocabulary
from ktsim.errors import KtsimError, listing

logger = logging.getLogger(__name__)

Pretest: TypeAlias = Source | int | None
QuestionList: TypeAlias = Source | Sequence[Any] | np.ndarray | pd.Series | pd.Index


def read_pretest(vocabulary: Vocabulary, pretest: Pretest, **options: Any) -> Encoded:
    """A table of answers, or a number of learners who have given none."""
    if pretest is None or isinstance(pretest, int | np.integer):
        count = 1 if pretest is None else int(pretest)
        limits.refuse_above(limits.ROWS, count, "Learners", "Simulate fewer at a time.")
        if count < 1:
            raise KtsimError(f"Cannot start {count} learners. Give 1 or more, or a pre-test.")
        return _without_answers(vocabulary, pd.RangeIndex(count).astype("str"))
    log = read(pretest, may_be_empty=True, **options)
    if log.learners.empty:
        raise KtsimError(
            f"{log.name} has no learners. For learners with no pre-test, give their number instead."
        )
    log.report_changes()
    encoded = vocabulary.encode(log.frame, log.learners)
    report_unseen(log.name, encoded.sequences.bank)
    return encoded


def read_request(
    vocabulary: Vocabulary, pretest: Pretest, questions: QuestionList, **options: Any
) -> tuple[Encoded, Encoded]:
    """The learners' pre-tests, and a plan for each of them or a single one for all."""
    if isinstance(questions, Iterable) and not isinstance(questions, pd.DataFrame | str):
        questions = pd.DataFrame({"question": np.fromiter(questions, object)})
    log = read(questions, answers=False, **options)
    if log.learners.empty:
        pretests, plans = read_pretest(vocabulary, pretest, **options), vocabulary.encode(log.frame)
    else:
        pretests = (
            _without_answers(vocabulary, log.learners)
            if pretest is None
            else read_pretest(vocabulary, pretest, **options)
        )
        _require_pretests(log, pretests.learners)
        plans = vocabulary.encode(log.frame, pretests.learners)
    require_known(log.name, plans.sequences.bank, plans.questions)
    report_unseen(log.name, plans.sequences.bank)
    return pretests, plans


def require_known(source: str, bank: Bank, ids: pd.Index) -> None:
    if (lost := (bank.question == 0) & (bank.skills[:, 0] == 0)).any():
        raise KtsimError(
            f"{source}: the model has not seen the question {listing(ids[lost].unique())}, and "
            "knows no skill given with it. Check the id, or give one of the model's skills too."
        )


def report_unseen(source: str, bank: Bank) -> None:
    if unseen := int((bank.question == 0).sum()):
        skill_less = int((bank.skills[:, 0] == 0).sum())
        logger.warning(
            "%s: %d unseen question(s): %d predicted from their skills, %d with no known skill "
            "from the average.",
            source, unseen, unseen - skill_less, skill_less,
        )  # fmt: skip


def _require_pretests(questions: Log, learners: pd.Index) -> None:
    if len(strangers := questions.learners.difference(learners, sort=False)):
        raise KtsimError(
            f"{questions.name}: the learner {listing(strangers)} is not in the pre-test, which has "
            f"{listing(learners, 3)}. Check the id; for a learner with no answers, add a row with "
            "a blank answer to the pre-test."
        )


def _without_answers(vocabulary: Vocabulary, learners: pd.Index) -> Encoded:
    count, nothing = len(learners), np.empty(0, np.int32)
    sequences = Sequences(
        vocabulary.bank[:1],
        nothing,
        nothing.astype(np.int8),
        np.zeros(count + 1, np.int64),
        np.arange(count),
    )
    return Encoded(sequences, learners, pd.Index([""]), nothing)
