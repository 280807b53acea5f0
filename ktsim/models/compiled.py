"""Models whose arithmetic is a Numba kernel, and which are fitted in one call on the CPU."""

from abc import abstractmethod
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar, cast

import numba
import numpy as np
import torch
from torch import Tensor

from ktsim.data.sequences import Bank, Sequences, shards
from ktsim.models.base import Questions, State, Tracer

Function = TypeVar("Function", bound=Callable[..., Any])
Item = TypeVar("Item")
Result = TypeVar("Result")

STATE_BYTES_PER_BLOCK = 1 << 22
NO_ANSWERS = np.empty(0, np.int8)


def kernel(function: Function) -> Function:
    """Compile once, keep on disk, and release the interpreter lock so that threads help."""
    options = {
        "cache": True,
        "nogil": True,
        "error_model": "numpy",
        "fastmath": {"contract", "arcp", "reassoc"},
    }
    return cast(Function, numba.njit(function, **options))


def inlined(function: Function) -> Function:
    """A part of kernels. Called instead of inlined, it would count references to its arrays."""
    return cast(Function, numba.njit(function, inline="always"))


def in_threads(work: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        return list(pool.map(work, items))


def learners_per_block(state: State) -> int:
    """As many learners as keep a block's state in cache, judged from one learner's."""
    return int(np.clip(STATE_BYTES_PER_BLOCK // sum(t.nbytes for t in state.values()), 256, 8192))


class Compiled(Tracer):
    """Whole sequences, `predict` and `observe` are all one method, so they cannot disagree."""

    @abstractmethod
    def fit(self, train: Sequences, seed: int) -> None: ...

    @abstractmethod
    def trace(
        self, state: State, bank: Bank, items: np.ndarray, answers: np.ndarray, offsets: np.ndarray
    ) -> np.ndarray:
        """P(correct) before each item. The state takes in the answers, unless there are none."""

    @property
    def learners_per_block(self) -> int:
        return learners_per_block(self.start(1))

    def move_to(self, device: str | torch.device) -> None:
        """Stays on the CPU, where its kernels run."""

    def forward(self, sequences: Sequences) -> Tensor:
        def trace(learners: slice) -> np.ndarray:
            part = sequences.select(learners)
            return self.trace(
                self.start(len(part)), part.bank, part.items, part.answers, part.offsets
            )

        parts = in_threads(trace, shards(sequences.lengths, 100_000, self.learners_per_block))
        return torch.from_numpy(np.concatenate([np.empty(0, np.float32), *parts]))

    def predict(self, state: State, questions: Questions) -> Tensor:
        return torch.from_numpy(self._step(state, questions, NO_ANSWERS))

    def observe(self, state: State, questions: Questions, answers: Tensor) -> None:
        self._step(state, questions, answers.numpy())

    def _step(self, state: State, questions: Questions, answers: np.ndarray) -> np.ndarray:
        return self.trace(
            state, questions.bank, questions.rows, answers, np.arange(len(questions.rows) + 1)
        )
