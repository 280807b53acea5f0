"""Models whose arithmetic is a Numba kernel, so cheap that a step in Python would dwarf it."""

import logging
from abc import abstractmethod
from collections.abc import Callable
from functools import cache, cached_property, partial
from typing import Any, NamedTuple, TypeVar, cast

import numba
import numpy as np
import torch
from torch import Tensor

from ktsim.data.sequences import Sequences, shards
from ktsim.errors import KtsimError
from ktsim.models.base import Questions, State, Tracer, is_right
from ktsim.threads import in_threads

Function = TypeVar("Function", bound=Callable[..., Any])

CACHED_BYTES = 1 << 22
FLOATING_POINT: Any = {"error_model": "numpy", "fastmath": {"contract", "arcp"}}
_FORCING = np.array([np.inf, -np.inf], np.float32)


def kernel(function: Function) -> Function:
    """Compile once, keep on disk, and release the interpreter lock so that threads help."""
    jit = partial(numba.njit, nogil=True, **FLOATING_POINT)
    try:
        return cast(Function, jit(cache=True)(function))
    except RuntimeError:  # neither the install nor the home folder can be written to
        _say_uncached()
        return cast(Function, jit()(function))


@cache
def _say_uncached() -> None:
    logging.getLogger(__name__).warning(
        "There is no place to keep compiled code, so each process compiles its own. To save that "
        "time, set NUMBA_CACHE_DIR to a folder that you can write to."
    )


def inlined(function: Function) -> Function:
    """A part of kernels. Called instead of inlined, it would count references to its arrays. So
    does one that uses an array in only some of its branches: give such a part plain numbers."""
    return cast(Function, numba.njit(inline="always")(function))


class Asked(NamedTuple):
    """Sequences and their bank, as kernels take them."""

    question: np.ndarray
    skills: np.ndarray
    skill_counts: np.ndarray
    items: np.ndarray
    waits: np.ndarray
    offsets: np.ndarray

    @classmethod
    def of(cls, sequences: Sequences) -> "Asked":
        bank, flat = sequences.bank, (sequences.items, sequences.waits, sequences.offsets)
        return cls(bank.question, bank.skills, bank.skill_counts, *flat)

    @classmethod
    def once(cls, questions: Questions) -> "Asked":
        """One step for each learner, with no wait."""
        bank, count = questions.bank, len(questions.rows)
        flat = questions.rows, np.zeros(count, np.float32), np.arange(count + 1)
        return cls(bank.question, bank.skills, bank.skill_counts, *flat)

    @classmethod
    def in_lists(cls, questions: Questions, lists: Sequences | None) -> "Asked":
        """`questions` has the items of the lists, or else one for each learner."""
        if lists is None:
            return cls.once(questions)
        bank, flat = questions.bank, (questions.rows, lists.waits, lists.offsets)
        return cls(bank.question, bank.skills, bank.skill_counts, *flat)


def forcing(answers: np.ndarray) -> np.ndarray:
    """The cutoffs that make these the answers, whatever their chance."""
    return _FORCING.take(answers)


class HasKernel(Tracer):
    """On the CPU, the loop leaves a step or whole lists to one call."""

    @abstractmethod
    def answer(
        self,
        state: State,
        questions: Questions,
        cutoffs: np.ndarray,
        lists: Sequences | None = None,
    ) -> tuple[np.ndarray, np.ndarray]:
        """P(correct) and the answer on each of the questions, which moves the state on. Unless the
        model is `Compiled`, no cutoffs means that nobody answers, and nothing changes."""


class Compiled(HasKernel):
    """A subclass writes two inlined functions of (model, asked, learner, row): the chance of a
    right answer, and the update by an answer. Its two kernels hand them to the loops below, so
    whole sequences, single steps and rollouts cannot disagree."""

    @abstractmethod
    def chances(self, state: State, asked: Asked) -> np.ndarray:
        """`each_chance`, on the state's arrays."""

    @abstractmethod
    def run(self, state: State, asked: Asked, cutoffs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """`each_answer`, on the state's arrays."""

    def answer(
        self,
        state: State,
        questions: Questions,
        cutoffs: np.ndarray,
        lists: Sequences | None = None,
    ) -> tuple[np.ndarray, np.ndarray]:
        return self.run(state, Asked.in_lists(questions, lists), cutoffs)

    def predict(self, state: State, questions: Questions) -> Tensor:
        return torch.from_numpy(self.chances(state, Asked.once(questions)))

    def observe(self, state: State, questions: Questions, answers: Tensor) -> None:
        self.run(state, Asked.once(questions), forcing(answers.numpy()))

    def forward(self, sequences: Sequences) -> Tensor:
        def trace(learners: slice) -> np.ndarray:
            part = sequences.select(learners)
            state = self.start(len(part), np.random.default_rng(0))
            return self.run(state, Asked.of(part), forcing(part.answers))[0]

        parts = in_threads(trace, shards(sequences.lengths, 100_000, self.learners_per_block))
        return torch.from_numpy(np.concatenate([np.empty(0, np.float32), *parts]))

    @cached_property
    def learners_per_block(self) -> int:
        return min(max(CACHED_BYTES // self.bytes_per_learner, super().learners_per_block), 8192)

    def move_to(self, device: str | torch.device) -> None:
        if str(device).partition(":")[0] != "cpu":
            raise KtsimError(
                f"This model runs on the CPU alone, not on {str(device)!r}. Use the device cpu."
            )


@inlined
def each_chance(chance: Callable[..., float], model: Any, asked: Asked) -> np.ndarray:
    """P(correct) on one question a learner."""
    p = np.empty(len(asked.items), np.float32)
    for learner in range(len(p)):
        p[learner] = chance(model, asked, learner, learner)
    return p


@inlined
def each_answer(
    chance: Callable[..., float],
    update: Callable[..., None],
    model: Any,
    asked: Asked,
    cutoffs: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """P(correct) and the answer on every row. An update directly follows its row's chance."""
    p, answers = np.empty(len(cutoffs), np.float32), np.empty(len(cutoffs), np.int8)
    for learner in range(len(asked.offsets) - 1):
        for row in range(asked.offsets[learner], asked.offsets[learner + 1]):
            p[row] = chance(model, asked, learner, row)
            answers[row] = _is_right(p[row], cutoffs[row])
            update(model, asked, learner, row, answers[row])
    return p, answers


_is_right = inlined(is_right)
