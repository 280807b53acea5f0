"""A batch of learners of one model, and the one step that everything takes through it."""

from collections.abc import Callable
from functools import cached_property, partial
from typing import Any, Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ktsim.arrays import CPU, Array, as_type, on_device, on_host
from ktsim.data.sequences import Bank, Sequences, blocks, offsets_of
from ktsim.errors import KtsimError
from ktsim.models.base import (
    Questions,
    State,
    Tracer,
    assign,
    count_learners,
    is_right,
    select,
)
from ktsim.models.compiled import Compiled, HasKernel, forcing
from ktsim.threads import in_threads

Feedback = Literal["sampled", "threshold"]

SIT_OUT, STOP = -1, -2  # in place of a question: for this step, or for good
LARGEST_DESCRIBED_BANK = 20_000
MOST_COPIED_BYTES = 1 << 22
MOST_UNSHARED = 512  # learners in a step of a heavy kernel, at about a microsecond each


class Choice(NamedTuple):
    """What a tutor does next, for each learner."""

    questions: Array  # int32 items of the bank, SIT_OUT or STOP
    wait: Array | None = None  # seconds of idling before that
    answers: Array | None = None  # int8 real answers, taken in instead of simulated ones


class Answers(NamedTuple):
    """Of each learner; 0 for one who was not asked. Real answers come with no `p`."""

    p: Array  # P(correct) before the answer
    correct: Array


class Asker:
    """Turns items of a bank into `Questions`. A small bank is described once, for all steps.
    So is any bank off the CPU, as the host would have to know which items each step asks."""

    def __init__(self, tracer: Tracer, bank: Bank) -> None:
        self.tracer, self.bank, self.device = tracer, bank, tracer.device
        self.learners_per_block = tracer.learners_per_block
        on_cpu = self.device == CPU
        self.kernel = tracer.answer if isinstance(tracer, HasKernel) and on_cpu else None
        # Such a kernel also takes lists with no cutoffs, and then only predicts.
        self.is_heavy = self.kernel is not None and not isinstance(tracer, Compiled)
        if self.is_heavy:
            self.learners_per_block = min(self.learners_per_block, MOST_UNSHARED)
        is_cheap = len(bank) <= LARGEST_DESCRIBED_BANK or isinstance(tracer, Compiled)
        with torch.inference_mode():
            self.table = tracer.describe(bank) if is_cheap or not on_cpu else None

    def __call__(self, items: Array) -> Questions:
        if self.table is None:
            return self.tracer.ask(self.bank, items)
        return Questions(self.bank, self.table, items, self.device)

    @cached_property
    def typical(self) -> "Asker":
        """Of a new question on each skill."""
        return Asker(self.tracer, self.tracer.vocabulary.skill_bank)


def draw_cutoffs(feedback: Feedback, rng: Any, count: int) -> Array:
    """An answer is right if its probability is above its cutoff."""
    if feedback == "threshold":
        return np.full(count, 0.5, np.float32)
    return rng.random(count, np.float32)


def require_clock(tracer: Tracer) -> None:
    if not tracer.uses_clock:
        raise KtsimError(
            "This model has no clock, so waiting would change nothing. Fit latent, hybrid or das3h "
            "to a log that has dates, Unix times or a time_unit."
        )


def idle_time(tracer: Tracer, seconds: Array, answers: Array) -> Array:
    """How long the baseline of a gain idles, for practice that took these seconds and answers.
    Without a clock, time is counted in answers."""
    return seconds if tracer.uses_clock else answers


class Classroom:
    """Moves a state on in place. Arrays come and go in the learners' order.

    Those who answer are seated in the state's first rows, so that a step works on a view. Only a
    learner who stops or comes back is ever copied. A kernel skips the others where they sit.
    """

    def __init__(self, ask: Asker, state: State) -> None:
        self.ask, self.tracer, self._state = ask, ask.tracer, state
        self.size = count_learners(state)
        self._seated: np.ndarray | None = None  # the learner in each row, once any has moved

    def settle(self) -> State:
        """The state, with everyone back in their own row."""
        if self._seated is not None:
            moved = np.flatnonzero(self._seated != np.arange(self.size))
            self._move(moved, self._seated[moved])
            self._seated = None
        return self._state

    def copy_of(self, learners: np.ndarray) -> State:
        """The state of these learners, without moving anyone."""
        if self._seated is None:
            return select(self._state, learners)
        row_of = np.empty_like(self._seated)
        row_of[self._seated] = np.arange(self.size)
        return select(self._state, row_of[learners])

    def twin(self) -> "Classroom":
        return Classroom(self.ask, self.copy_of(np.arange(self.size)))

    def step(self, choice: Choice, cutoffs: Array | None = None) -> Answers:
        """Wait, then answer. Cutoffs decide the answers, unless the choice brings real ones."""
        items, waits, real = choice
        if waits is not None and not (self.tracer.uses_clock and waits.any()):
            waits = None
        # Python's own minimum is the quicker for a few learners, with whom every call shows.
        lowest = min(items.tolist()) if self.size < 32 else items.min()
        if self.ask.kernel and (lowest < 0 or waits is not None):
            return self._step_as_lists(items, waits, cutoffs if real is None else forcing(real))
        if waits is not None:
            self.wait(waits)
        asked = None if lowest >= 0 else items >= 0
        if asked is not None and not asked.any():
            return Answers(np.zeros(self.size, np.float32), np.zeros(self.size, np.int8))
        if real is None:
            return Answers(*self._each(self._answer, asked, items, cutoffs))
        return Answers(np.empty(0, np.float32), *self._each(self._observe, asked, items, real))

    def wait(self, seconds: Array) -> None:
        self._apply(self.tracer.elapse, as_type(seconds, "float32"))

    def shift_ability(self, deviations: Array) -> None:
        self._apply(self.tracer.shift_ability, as_type(deviations, "float32"))

    def assume(self, worlds: Array) -> None:
        self._apply(self.tracer.assume, as_type(worlds, "int64"))

    def p_correct(self, items: Array) -> Array:
        """Were each asked their item next. Changes nothing."""
        return self._each(self._predict, None, items)[0]

    def p_correct_on(self, candidates: Array) -> Array:
        """For items [learners, candidates]."""
        if self.ask.is_heavy:
            return self._each(self._predict_lists, None, candidates)[0]
        return self._across(Classroom.p_correct, candidates)

    def expected_scores(self, exam: Array) -> Array:
        """Mean P(correct) on items [learners, questions]. Nothing is answered, so none teaches."""
        return self.p_correct_on(exam).mean(1, dtype=float)

    def scores_after(self, wait: np.ndarray, exam: np.ndarray) -> np.ndarray:
        """The expected scores, once each has idled for this long."""
        if wait.any():
            self.wait(wait)
        return self.expected_scores(exam)

    def mastery(self) -> Array:
        """[learners, skills]"""
        return self._each(lambda state: [self._result(self.tracer.mastery(state))], None)[0]

    def mastery_of(self, skills: Array, asked: Array | None = None) -> Array:
        """Of one skill a learner. With a mask `asked`, the others' values mean nothing."""
        typical = self.ask.typical

        def read(state: State, own: Array) -> Any:
            return [self._result(self.tracer.mastery_of(state, typical(own)))]

        return self._each(read, None if self.ask.kernel else asked, as_type(skills - 1, "int32"))[0]

    def mastery_on(self, skills: Array) -> Array:
        """For skills [learners, candidates]."""
        return self._across(Classroom.mastery_of, skills)

    def _result(self, values: Tensor) -> Array:
        return on_host(values)

    def _across(self, read: Callable[..., Array], candidates: Array) -> Array:
        """A small class is copied several times over, so that one step reads many candidates."""
        room, count = self, candidates.shape[1]
        most = min(self.ask.learners_per_block, MOST_COPIED_BYTES // self.tracer.bytes_per_learner)
        copies = min(count, most // self.size) if 8 * self.size <= most else 1
        if copies > 1:
            room = Classroom(self.ask, self.copy_of(np.tile(np.arange(self.size), copies)))
        turns = np.resize(candidates.T, (-(-count // copies), room.size))
        threads = (
            self.tracer.blocks_at_once if self.ask.kernel and room.size >= MOST_UNSHARED else 1
        )
        values = np.array(in_threads(partial(read, room), list(turns), threads))
        return values.reshape(-1, self.size)[:count].T

    def _step_as_lists(self, items: np.ndarray, waits: Any, cutoffs: Any) -> Answers:
        """A kernel takes a list of one question, with its wait, or an empty one."""
        if waits is None:
            waits = np.zeros(self.size, np.float32)
        elif (idling := waits * (items < 0)).any():
            self.wait(idling)
        if self._seated is None and np.count_nonzero(items >= 0) <= self.ask.learners_per_block:
            with torch.inference_mode():  # too few to share out
                return Answers(*self._answer_lists(self._state, items, waits, cutoffs))
        return Answers(*self._each(self._answer_lists, None, items, waits, cutoffs))

    def _answer_lists(
        self, state: State, items: np.ndarray, waits: np.ndarray, cutoffs: np.ndarray
    ) -> Any:
        assert self.ask.kernel
        rows = np.flatnonzero(asked := items >= 0)
        p, correct = np.zeros(len(items), np.float32), np.zeros(len(items), np.int8)
        if len(rows):
            flat = items[rows], correct[: len(rows)], offsets_of(asked), rows
            lists = Sequences(self.ask.bank, *flat, as_type(waits[rows], "float32"))
            p[rows], correct[rows] = self.ask.kernel(
                state, self.ask(lists.items), cutoffs[rows], lists
            )
        return p, correct

    def _answer(self, state: State, items: Array, cutoffs: Array) -> Any:
        tracer, questions = self.tracer, self.ask(items)
        if self.ask.kernel:
            return self.ask.kernel(state, questions, cutoffs)
        questions.kept = {}
        p = tracer.predict(state, questions)
        answers = is_right(p, on_device(cutoffs, self.ask.device)).view(torch.int8)
        tracer.observe(state, questions, answers)
        return self._result(p), self._result(answers)

    def _observe(self, state: State, items: Array, answers: Array) -> Any:
        if self.ask.kernel:
            self.ask.kernel(state, self.ask(items), forcing(answers))
        else:
            self.tracer.observe(state, self.ask(items), on_device(answers, self.ask.device))
        return [answers]

    def _predict(self, state: State, items: Array) -> Any:
        return [self._result(self.tracer.predict(state, self.ask(items)))]

    def _predict_lists(self, state: State, candidates: np.ndarray) -> Any:
        """Learner by learner, so that each one's state is fetched from memory once."""
        assert self.ask.kernel
        items, learners = candidates.ravel(), np.arange(len(candidates) + 1)
        flat = items, np.zeros(len(items), np.int8), learners * candidates.shape[1], learners[:-1]
        no_cutoffs, lists = np.empty(0, np.float32), Sequences(self.ask.bank, *flat)
        p, _ = self.ask.kernel(state, self.ask(items), no_cutoffs, lists)
        return [p.reshape(candidates.shape)]

    def _apply(self, change: Callable[[State, Tensor], None], values: Array) -> None:
        self._each(lambda state, own: change(state, on_device(own, self.ask.device)), None, values)

    def _each(self, work: Callable[..., Any], asked: np.ndarray | None, *given: Any) -> Any:
        """Call `work` on the state and values of those asked, or of all, in blocks that fit the
        cache. It returns arrays, or nothing."""
        most = self.ask.learners_per_block
        if self.size > most and self.ask.kernel:  # which needs no blocks but one for each thread
            most = max(most, -(-self.size // self.tracer.blocks_at_once))
        if asked is None and self._seated is None and self.size <= most:
            with torch.inference_mode():
                return work(self._state, *given)
        seated = self._seated if asked is None else self._seat(asked)
        count = self.size if asked is None else int(asked.sum())
        learners = slice(count) if seated is None else seated[:count]
        given = tuple(values[learners] for values in given)

        def on_block(rows: slice) -> Any:
            with torch.inference_mode():
                return work(select(self._state, rows), *(values[rows] for values in given))

        runs = list(blocks(count, most))
        parts = in_threads(on_block, runs, self.tracer.blocks_at_once)
        results = []
        for pieces in zip(*parts, strict=True) if parts[0] else ():
            results.append(np.zeros((self.size, *pieces[0].shape[1:]), pieces[0].dtype))
            results[-1][learners] = np.concatenate(pieces)
        return results

    def _seat(self, asked: np.ndarray) -> np.ndarray:
        """Swap those who are asked into the first rows."""
        if self._seated is None:
            self._seated = np.arange(self.size)
        by_row, count = asked[self._seated], np.count_nonzero(asked)
        leaving, coming = np.flatnonzero(~by_row[:count]), count + np.flatnonzero(by_row[count:])
        rows, swapped = np.append(leaving, coming), np.append(coming, leaving)
        self._move(rows, swapped)
        self._seated[swapped] = self._seated[rows]
        return self._seated

    def _move(self, rows: np.ndarray, to: np.ndarray) -> None:
        if len(rows):
            with torch.inference_mode():
                assign(self._state, to, select(self._state, rows))
