"""The log that any tutor would leave, class by class in bounded memory."""

from collections.abc import Callable, Iterable, Iterator
from itertools import repeat

import numpy as np
import pandas as pd
import torch

from ktsim import limits
from ktsim.arrays import CPU, generator_on, on_host
from ktsim.data.reading.clock import FIRST_UNIX
from ktsim.data.sequences import Sequences, blocks, offsets_of
from ktsim.data.vocabulary import Encoded, Vocabulary, spell_skills
from ktsim.models.base import Tracer
from ktsim.simulation.classroom import Answers, Asker, Choice, draw_cutoffs
from ktsim.simulation.lockstep import ON_HOST, Venue
from ktsim.simulation.loop import Tutor, condition, lessons

BLOCKS_PER_CLASS = 8  # as learners finish, those who are left still fill a block
MOST_CELLS = 1 << 23  # learners times skills: a tutor keeps a few tables of that shape
FIRST_DAY = pd.Timestamp("2001-01-01").timestamp()  # of learners who bring no times


def class_size(tracer: Tracer) -> int:
    """How many learners one tutor takes at once."""
    most = max(1, MOST_CELLS // len(tracer.vocabulary.skills))
    if tracer.device != CPU:
        return min(tracer.learners_per_block, most)
    return min(BLOCKS_PER_CLASS * tracer.learners_per_block, 16_384, most)


def taught_log(
    tracer: Tracer,
    pretests: Encoded,
    tutor_for: Callable[[Sequences], Tutor],
    seed: int,
    venue: Venue = ON_HOST,
) -> Iterator[pd.DataFrame]:
    """The parts of one log: learner, question, correct, skill and, with a clock, time.

    `tutor_for` gets the pre-tests of each class. Its tutor asks items of `vocabulary.usual`.
    """
    vocabulary, given = tracer.vocabulary, pretests.sequences
    ask_pretest, ask = Asker(tracer, given.bank), Asker(tracer, vocabulary.usual)
    for_traits, for_worlds, for_tutor, for_answers = np.random.default_rng(seed).spawn(4)
    for_answers = generator_on(venue.device, for_answers)
    learners = pd.Categorical.from_codes(np.arange(len(given)), pretests.learners)
    questions, skills = pd.Categorical([], vocabulary.questions), _skill_labels(vocabulary)
    pace = vocabulary.clock.pace if vocabulary.clock and tracer.uses_clock else None
    began, unit = _origins(pretests)

    for rows in blocks(len(given), class_size(tracer)):
        own = given.select(rows)
        room = venue.classroom(ask, condition(ask_pretest, own, for_traits))
        if tracer.worlds > 1:
            room.assume(for_worlds.integers(tracer.worlds, size=room.size))
        luck = (draw_cutoffs("sampled", for_answers, size) for size in repeat(room.size))
        steps = lessons(room, tutor_for(own), for_tutor, luck)
        lengths, packed, seconds = _by_learner(
            steps if venue.device == CPU else _fetched(steps), room.size, pace
        )
        owners, asked = learners[rows].codes.repeat(lengths), (packed >> 1) - 1
        part = {
            "learner": _labelled(owners, learners),
            "question": _labelled(asked, questions),
            "correct": packed & 1,
            "skill": _labelled(skills.codes.take(asked), skills),
        }
        if pace is not None:
            seconds += began[rows].repeat(lengths)
            part["time"] = (seconds * 1e3).round().astype(np.int64).view(unit)
        yield pd.DataFrame(part, copy=False)


def whole_log(parts: Iterable[pd.DataFrame]) -> pd.DataFrame:
    """Refuses as soon as the learners so far show that it would be too long."""
    kept, rows = [], 0
    for part in parts:
        kept.append(part)
        if len(learners := part["learner"].array):
            rows += len(part)
            expected = rows * len(learners.categories) // (int(learners.codes[-1]) + 1)
            limits.refuse_above(limits.ROWS, expected, "Answers expected", "Use fewer learners.")
    return pd.concat(kept, ignore_index=True)


def _fetched(steps: Iterator[tuple[Choice, Answers]]) -> Iterator[tuple[Choice, Answers]]:
    """The steps of a class on a device, brought to the host together once all are taken."""
    if not (taken := list(steps)):
        return
    questions = on_host(torch.stack([choice.questions for choice, _ in taken]))
    correct = on_host(torch.stack([answers.correct for _, answers in taken]))
    waited = [choice.wait for choice, _ in taken if choice.wait is not None]
    waits = iter(on_host(torch.stack(waited)) if waited else ())
    for (choice, _), asked, right in zip(taken, questions, correct, strict=True):
        yield Choice(asked, None if choice.wait is None else next(waits)), Answers(None, right)


def _by_learner(
    steps: Iterator[tuple[Choice, Answers]], size: int, pace: float | None
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """How many answers each learner gave. Then, learner by learner, each answer's item times 2
    plus its result, and with a pace its seconds since the start."""
    now, lengths, kept = np.zeros(size), np.zeros(size, np.int32), []
    for choice, answers in steps:
        rows = np.flatnonzero(asked := choice.questions >= 0)
        lengths += asked
        if pace is not None:
            now += asked * pace if choice.wait is None else asked * pace + choice.wait
        values = 2 * choice.questions[rows] + answers.correct[rows]
        kept.append((rows, values, None if pace is None else now[rows]))

    places, total = offsets_of(lengths)[:-1], int(lengths.sum())
    limits.refuse_above(limits.ROWS, total, "Answers", "Ask fewer questions.")
    packed, seconds = np.empty(total, np.int32), np.empty(0 if pace is None else total)
    for rows, values, times in kept:
        at = places[rows]
        packed[at], places[rows] = values, at + 1
        if times is not None:
            seconds[at] = times
    return lengths, packed, seconds


def _labelled(codes: np.ndarray, like: pd.Categorical) -> pd.Categorical:
    return pd.Categorical.from_codes(codes, dtype=like.dtype, validate=False)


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
