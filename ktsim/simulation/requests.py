"""From the user's pre-tests and questions to sequences, refusing what cannot be simulated."""

import logging
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa

from ktsim import limits
from ktsim.data.reading.cells import as_ids
from ktsim.data.reading.log import Log, read
from ktsim.data.reading.tables import Source
from ktsim.data.sequences import Bank, Sequences
from ktsim.data.vocabulary import Encoded, Vocabulary, find_ids
from ktsim.errors import KtsimError, listing
from ktsim.models.base import Tracer
from ktsim.simulation.classroom import require_clock

logger = logging.getLogger(__name__)

Pretest: TypeAlias = Source | int | list[Any] | None
QuestionList: TypeAlias = Source | Sequence[Any] | np.ndarray | pd.Series | pd.Index


@dataclass(frozen=True)
class Request:
    pretests: Encoded
    plans: Encoded  # one for each learner, or a single one for all
    delays: np.ndarray | None  # [learners] seconds between the pre-test and the plan


def read_pretest(
    vocabulary: Vocabulary, pretest: Pretest, sure_dates: bool = False, **options: Any
) -> Encoded:
    """A table of answers, or learners who have given none: their number, or a list of ids."""
    if isinstance(pretest, list):
        ids = pd.Index(as_ids(pd.Series(pretest, dtype=object)), dtype="str")
        if ids.empty or not ids.is_unique or "" in ids:
            raise KtsimError(f"Give each new learner an id of their own, not {pretest!r:.60}.")
        return _without_answers(vocabulary, ids)
    if pretest is None or isinstance(pretest, int | np.integer):
        count = 1 if pretest is None else int(pretest)
        limits.refuse_above(limits.NEW_LEARNERS, count, "New learners", "Simulate fewer at a time.")
        if count < 1:
            raise KtsimError(f"Cannot start {count} learners. Give 1 or more, or a pre-test.")
        ids = pd.Index(pa.array(np.arange(count)).cast(pa.large_string()).to_pandas())
        return _without_answers(vocabulary, ids)
    log = read(pretest, may_be_empty=True, **options)
    if log.learners.empty:
        raise KtsimError(
            f"{log.name} has no learners. For learners with no pre-test, give their number instead."
        )
    log.report_changes()
    if sure_dates:
        log.require_sure_dates()
    encoded = vocabulary.encode(log.frame, log.learners)
    report_unseen(log.name, encoded.sequences.bank)
    return encoded


def read_request(
    tracer: Tracer, pretest: Pretest, questions: QuestionList, **options: Any
) -> Request:
    if isinstance(questions, Iterable) and not isinstance(questions, pd.DataFrame | str):
        questions = pd.DataFrame({"question": np.fromiter(questions, object)})
    log, vocabulary = read(questions, answers=False, **options), tracer.vocabulary
    if pretest is None and not log.learners.empty:
        pretests = _without_answers(vocabulary, log.learners)
    else:
        pretests = read_pretest(vocabulary, pretest, tracer.uses_clock and log.has_clock, **options)
    if not log.learners.empty:
        _require_pretests(log, pretests.learners)
    plans = vocabulary.encode(log.frame, None if log.learners.empty else pretests.learners)
    require_known(log.name, plans.sequences.bank, plans.questions)
    report_unseen(log.name, plans.sequences.bank)
    return _in_time(tracer, log, pretests, plans)


def _in_time(tracer: Tracer, log: Log, pretests: Encoded, plans: Encoded) -> Request:
    """The list's own waits, or its times on the pre-test's clock, or else the usual pace."""
    clock, has_waits = tracer.vocabulary.clock, "wait" in log.frame
    if has_waits and (log.frame["wait"] > 0).any():
        require_clock(tracer)
    if not (clock and tracer.uses_clock):
        if log.has_clock:
            logger.warning("%s: the model has no clock, so the times only give an order.", log.name)
        return Request(pretests, plans, None)
    if has_waits and log.has_clock:
        raise KtsimError(f"{log.name} has both times and waits. Keep one of the two columns.")
    if has_waits:
        waits = log.frame["wait"].fillna(clock.usual_wait).to_numpy(np.float32)[plans.rows]
        plans = replace(plans, sequences=replace(plans.sequences, waits=waits))
        return Request(pretests, plans, None)
    if not len(pretests.sequences.items):
        return Request(pretests, plans, None)
    if not log.has_clock:
        return Request(pretests, plans, clock.usual_wait * (pretests.sequences.lengths > 0))
    return Request(pretests, plans, clock.waits(_gaps_between(log, pretests, plans)))


def _gaps_between(log: Log, pretests: Encoded, plans: Encoded) -> np.ndarray:
    """From each learner's last answer to their first question; 0 if they lack either."""
    if pretests.seconds is None or plans.seconds is None:
        raise KtsimError(
            f"{log.name} has times, but the pre-test has none to compare them with. Add them "
            "there, or give the questions a wait column in place of their times."
        )
    log.require_sure_dates()
    before, after = pretests.sequences, plans.sequences
    first = plans.seconds.take(after.starts, mode="clip")
    gaps = first - pretests.seconds[before.offsets[1:] - 1]
    gaps = gaps * ((before.lengths > 0) & (after.lengths > 0))
    if (gaps < 0).any():
        raise KtsimError(
            f"{log.name}: the first question of {listing(pretests.learners[gaps < 0], 3)} comes "
            "before the end of their pre-test. Give times on the pre-test's clock."
        )
    return gaps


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
    if len(strangers := questions.learners[find_ids(learners, questions.learners) < 0]):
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
