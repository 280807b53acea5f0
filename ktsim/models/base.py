"""The contract of every model: a state machine, batched over learners."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from ktsim.config import target_and_arguments
from ktsim.data.sequences import Bank, Sequences
from ktsim.data.vocabulary import Vocabulary
from ktsim.errors import KtsimError

# What a model knows of each learner. Every tensor has the learners on its first axis.
State = dict[str, Tensor]

CPU = torch.device("cpu")


def on_device(array: np.ndarray, device: torch.device) -> Tensor:
    tensor = torch.from_numpy(array)
    return tensor if device == CPU else tensor.to(device, non_blocking=True)


def select(state: State, rows: np.ndarray | slice) -> State:
    """Some learners' state: a view for a slice, else a copy."""
    if isinstance(rows, slice):
        return {name: tensor[rows] for name, tensor in state.items()}
    index = torch.from_numpy(rows)
    return {name: tensor.index_select(0, index.to(tensor.device)) for name, tensor in state.items()}


def assign(state: State, rows: np.ndarray | slice, source: State) -> None:
    for name, tensor in state.items():
        tensor[rows] = source[name]


class Questions:
    """The questions at hand, as rows of a bank and of what a model has worked out about it."""

    def __init__(
        self, bank: Bank, table: dict[str, Tensor], rows: np.ndarray, device: torch.device
    ) -> None:
        self.bank, self.table, self.rows = bank, table, rows
        self.index = on_device(rows, device)

    def __getitem__(self, name: str) -> Tensor:
        return self.table[name].index_select(0, self.index)

    def given(self, name: str, answers: Tensor) -> Tensor:
        """From an entry with two rows a question: one for a wrong answer, then one for a right."""
        return self.table[name].index_select(0, answers.int().add_(self.index, alpha=2))


class Tracer(nn.Module, ABC):
    """A knowledge-tracing model. It keeps no learner's state itself."""

    _anchor: Tensor

    def __init__(self, vocabulary: Vocabulary) -> None:
        super().__init__()
        self.vocabulary = vocabulary
        self.register_buffer("_anchor", torch.empty(0), persistent=False)  # moves with the weights

    @abstractmethod
    def forward(self, sequences: Sequences) -> Tensor:
        """P(correct) before each answer of whole sequences, flat."""

    @abstractmethod
    def start(self, count: int) -> State:
        """Learners who have answered nothing."""

    @abstractmethod
    def predict(self, state: State, questions: Questions) -> Tensor:
        """P(correct) for one question a learner. Changes nothing."""

    @abstractmethod
    def observe(self, state: State, questions: Questions, answers: Tensor) -> None:
        """Move the state on, in place, by one answer (int8, 0 or 1) a learner."""

    def respond(self, state: State, questions: Questions, cutoffs: Tensor) -> Tensor:
        """One closed-loop step: the answer is right if P(correct), which is returned, is above
        the cutoff, and the state takes that answer in."""
        p = self.predict(state, questions)
        self.observe(state, questions, (p > cutoffs).view(torch.int8))
        return p

    def advance_at_once(
        self, state: State, sequences: Sequences, cutoffs: np.ndarray | None
    ) -> np.ndarray | None:
        """The rollout's `advance`, from a model that has a faster way than step by step."""
        return None

    def prepare(self, train: Sequences) -> None:
        """Take statistics of the training learners, before any fitting."""

    def describe(self, bank: Bank) -> dict[str, Tensor]:
        """What depends on the question alone, so that it is worked out once and looked up."""
        return {}

    def mastery(self, state: State) -> Tensor:
        """[learners, skills]"""
        count, skills = len(next(iter(state.values()))), np.arange(len(self.vocabulary.skills)) + 1
        return torch.stack([self.mastery_of(state, skill.repeat(count)) for skill in skills], dim=1)

    def mastery_of(self, state: State, skills: np.ndarray) -> Tensor:
        """Of one skill a learner. With no such state to read: P(correct) on a typical question."""
        return self.predict(state, self.ask(self.vocabulary.skill_bank, skills - 1))

    def move_to(self, device: str | torch.device) -> None:
        try:
            self.to(device)
        except (RuntimeError, AssertionError) as error:
            raise KtsimError(
                f"Cannot use the device {device!r} ({error!s:.80}). Use cpu."
            ) from None

    def tables(self) -> dict[str, pd.DataFrame]:
        """Parameters that a person can read, in the user's ids."""
        return {}

    def ask(self, bank: Bank, items: np.ndarray) -> Questions:
        """Describe just the items that are asked."""
        distinct, rows = np.unique(items, return_inverse=True)
        asked = bank[distinct]
        return Questions(asked, self.describe(asked), rows.astype(np.int32), self.device)

    @property
    def bytes_per_learner(self) -> int:
        return sum(tensor.nbytes for tensor in self.start(1).values())

    @property
    def learners_per_block(self) -> int:
        """A step over this many learners stays in the processor's cache, or fills a GPU."""
        return 1024 if self.device.type == "cpu" else 32_768

    @property
    def blocks_at_once(self) -> int:
        return torch.get_num_threads() if self.device.type == "cpu" else 1

    @property
    def device(self) -> torch.device:
        return self._anchor.device


def build_tracer(settings: Mapping[str, Any], vocabulary: Vocabulary) -> Tracer:
    family, arguments = target_and_arguments(settings)
    tracer: Tracer = family(vocabulary, **arguments)
    # A module finds its parts only once the usual lookup has failed, which slows a small step.
    for module in tracer.modules():
        vars(module).update(module.named_parameters(recurse=False), **dict(module.named_children()))
    return tracer
