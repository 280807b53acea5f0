"""Models whose arithmetic is a Numba kernel, and which are fitted in one call on the CPU."""

from abc import abstractmethod
from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple, TypeVar, cast

import numba
import numpy as np
import torch
from torch import Tensor

from ktsim.data.sequences import Sequences, shards
from ktsim.models.base import Questions, State, Tracer
from ktsim.threads import in_threads

Function = TypeVar("Function", bound=Callable[..., Any])

STATE_BYTES_PER_BLOCK = 1 << 22
NO_ANSWERS = np.empty(0, np.int8)


def kernel(function: Function) -> Function:
    """Compile once, keep on disk, and release the interpreter lock so that threads help."""
    jit = numba.njit(cache=True, nogil=True, error_model="numpy", fastmath={"contract", "arcp"})
    return cast(Function, jit(function))


def inlined(function: Function) -> Function:
    """A part of kernels. Called instead of inlined, it would count references to its arrays."""
    return cast(Function, numba.njit(inline="always")(function))


class Asked(NamedTuple):
    """Sequences and their bank as kernels take them. With no answers, no state moves. With
    cutoffs, the answers are blanks for the kernel to fill."""

    question: np.ndarray
    skills: np.ndarray
    skill_counts: np.ndarray
    items: np.ndarray
    answers: np.ndarray
    offsets: np.ndarray
    cutoffs: np.ndarray = np.empty(0, np.float32)

    @classmethod
    def of(cls, sequences: Sequences) -> "Asked":
        bank, flat = sequences.bank, (sequences.items, sequences.answers, sequences.offsets)
        return cls(bank.question, bank.skills, bank.skill_counts, *flat)

    @classmethod
    def once(cls, questions: Questions, answers: np.ndarray = NO_ANSWERS) -> "Asked":
        """One step for each learner."""
        bank, flat = questions.bank, (questions.rows, answers, np.arange(len(questions.rows) + 1))
        return cls(bank.question, bank.skills, bank.skill_counts, *flat)

    def to_answer(self, cutoffs: np.ndarray) -> "Asked":
        return Asked(*self[:4], np.empty(len(cutoffs), np.int8), self.offsets, cutoffs)


class Compiled(Tracer):
    """Whole sequences, `predict` and `observe` are all one method, so they cannot disagree."""

    @abstractmethod
    def fit(self, train: Sequences, seed: int) -> None: ...

    @abstractmethod
    def trace(self, state: State, asked: Asked) -> np.ndarray:
        """P(correct) before each row. The state takes in the answers, if there are any."""

    @cached_property
    def learners_per_block(self) -> int:
        return min(max(STATE_BYTES_PER_BLOCK // self.bytes_per_learner, 1024), 8192)

    def move_to(self, device: str | torch.device) -> None:
        """Stays on the CPU, where its kernels run."""

    def forward(self, sequences: Sequences) -> Tensor:
        def trace(learners: slice) -> np.ndarray:
            part = sequences.select(learners)
            return self.trace(self.start(len(part)), Asked.of(part))

        parts = in_threads(trace, shards(sequences.lengths, 100_000, self.learners_per_block))
        return torch.from_numpy(np.concatenate([np.empty(0, np.float32), *parts]))

    def predict(self, state: State, questions: Questions) -> Tensor:
        return torch.from_numpy(self.trace(state, Asked.once(questions)))

    def observe(self, state: State, questions: Questions, answers: Tensor) -> None:
        self.trace(state, Asked.once(questions, answers.numpy()))


class SelfAnswering(Compiled):
    """Its `trace` answers for itself when given cutoffs, so that a whole rollout is one call."""

    def respond(self, state: State, questions: Questions, cutoffs: Tensor) -> Tensor:
        return torch.from_numpy(self.trace(state, Asked.once(questions).to_answer(cutoffs.numpy())))

    def advance_at_once(
        self, state: State, sequences: Sequences, cutoffs: np.ndarray | None
    ) -> np.ndarray:
        asked = Asked.of(sequences)
        return self.trace(state, asked if cutoffs is None else asked.to_answer(cutoffs))
