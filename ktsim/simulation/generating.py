"""Whole synthetic logs: new learners of a model, under the tutor that its training log shows."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
import torch
from pydantic import InstanceOf

from ktsim.checkpoint import Checkpoint
from ktsim.data.sequences import blocks
from ktsim.errors import Count, KtsimError, Seed, checked
from ktsim.habits.luck import EvenLuck
from ktsim.habits.tutor import Habits, Next, advance, new_class
from ktsim.simulation.classroom import STOP, Answers, Asker, Choice, Classroom
from ktsim.simulation.logbook import LogBook
from ktsim.simulation.requests import read_pretest
from ktsim.threads import streamed

# A class takes as many steps as its longest history, so it is large; but two can share the work.
SMALL_CLASS, LARGE_CLASS, CLASS_BYTES = 4096, 16_384, 1 << 28
SMALLEST_ROOM = 256  # below it a step costs the same, however many have stopped


@checked
def generated_log(
    checkpoint: InstanceOf[Checkpoint], learners: Count, seed: Seed
) -> Iterator[pd.DataFrame]:
    if checkpoint.habits is None:
        raise KtsimError(
            "This model knows no log's tutor: it is from ktsim 0.1.0, or was not fitted to a log. "
            "Fit it anew, or choose the questions with teach."
        )
    tracer, vocabulary = checkpoint.tracer, checkpoint.tracer.vocabulary
    book = LogBook(tracer, read_pretest(vocabulary, learners))
    most = min(LARGE_CLASS, max(1, CLASS_BYTES // tracer.bytes_per_learner))
    size = min(most, max(SMALL_CLASS, -(-learners // 2)))
    habits, ask = checkpoint.habits.get(), Asker(tracer, vocabulary.usual)

    @torch.inference_mode()
    def one_class(rows: slice) -> pd.DataFrame:
        rng = np.random.default_rng([seed, rows.start])
        room = Classroom(ask, tracer.start(rows.stop - rows.start, rng))
        if tracer.worlds > 1:
            room.assume(rng.integers(tracer.worlds, size=room.size))
        luck = EvenLuck(vocabulary.question_means, rng)
        return book.part(rows, _lessons(room, habits, luck, rng))

    return streamed(one_class, blocks(learners, size), tracer.blocks_at_once)


def _lessons(
    room: Classroom, habits: Habits, luck: EvenLuck, rng: np.random.Generator
) -> Iterator[tuple[Choice, Answers]]:
    """The longest history is often ten times the usual one. So whenever three quarters of a room
    have stopped, the rest move to a smaller one."""
    count, seated = room.size, np.arange(room.size)
    memory, is_timed = new_class(habits, count, rng), room.tracer.uses_clock
    last, correct = np.zeros(count, np.int32), np.zeros(count, np.int8)

    def of_class(values: np.ndarray, otherwise: int = 0) -> np.ndarray:
        spread = np.full(count, otherwise, values.dtype)
        spread[seated] = values
        return spread

    while True:
        asked = advance(habits, memory, seated, last, correct)
        if not (left := int(np.count_nonzero(asked.questions != STOP))):
            return
        if room.size >= max(4 * left, SMALLEST_ROOM):
            going = np.flatnonzero(asked.questions != STOP)
            room, seated = Classroom(room.ask, room.copy_of(going)), seated[going]
            asked = Next(*(values[going] for values in asked))
        last, waits = asked.questions, asked.waits if is_timed else None
        p, correct = room.step(Choice(last, waits), luck.cutoffs(asked))
        luck.note(asked, p)
        choice = Choice(of_class(last, STOP), None if waits is None else of_class(waits))
        yield choice, Answers(None, of_class(correct))
