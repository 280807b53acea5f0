"""The contract of every model: a state machine, batched over learners.

`ktsim.check_model` tests it.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property
from typing import Any, Self, TypeVar

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from ktsim.arrays import CPU as CPU
from ktsim.arrays import Array, on_host, placed
from ktsim.arrays import on_device as on_device
from ktsim.data.sequences import Bank, Sequences
from ktsim.data.vocabulary import Vocabulary
from ktsim.errors import KtsimError

# What a model knows of each learner. Every tensor has the learners on its first axis.
State = dict[str, Tensor]

Result = TypeVar("Result")

MOST_BYTES_PER_BLOCK = 1 << 26
LARGE_COPY = 1 << 22  # bytes
DEVICE_WIDENING = 32  # it takes this much more work to fill a GPU than the processor's cache


def is_right(p: Any, cutoff: Any) -> Any:
    """How every answer is drawn, whether these are tensors or, in a kernel, numbers."""
    return p > cutoff


def count_learners(state: State) -> int:
    return next(iter(state.values())).shape[0]


def select(state: State, rows: np.ndarray | slice) -> State:
    """Some learners' state: a view for a slice, else a copy."""
    if isinstance(rows, slice):
        return {name: tensor[rows] for name, tensor in state.items()}
    index = torch.from_numpy(rows)
    return {name: _rows_of(tensor, index) for name, tensor in state.items()}


def _rows_of(tensor: Tensor, index: Tensor) -> Tensor:
    """A large copy goes into NumPy's memory, whose huge pages take a fifth as long to fill."""
    size = tensor.nbytes // max(len(tensor), 1) * len(index)
    if size < LARGE_COPY or not tensor.is_cpu or tensor.requires_grad:
        return tensor.index_select(0, on_device(index, tensor.device))
    room = torch.from_numpy(np.empty(size, np.uint8)).view(tensor.dtype)
    return torch.index_select(tensor, 0, index, out=room.view(len(index), *tensor.shape[1:]))


def assign(state: State, rows: np.ndarray | slice, source: State) -> None:
    for name, tensor in state.items():
        tensor[rows if isinstance(rows, slice) else placed(rows, tensor.device)] = source[name]


class Questions:
    """The questions at hand, as rows of a bank and of what a model has worked out about it."""

    def __init__(
        self, bank: Bank, table: dict[str, Tensor], rows: Array, device: torch.device
    ) -> None:
        self.bank, self.table, self._rows = bank, table, rows
        self._device = device
        self._index: Tensor | None = None  # which a kernel has no use for
        self.kept: dict[str, Any] | None = None  # the loop sets it, for the length of one step

    @property
    def index(self) -> Tensor:
        if self._index is None:
            self._index = on_device(self._rows, self._device)
        return self._index

    @property
    def rows(self) -> np.ndarray:
        """`index` for NumPy. Off the CPU, reading it makes the step wait for a copy."""
        return self._rows if isinstance(self._rows, np.ndarray) else on_host(self._rows)

    def __getitem__(self, name: str) -> Tensor:
        return self.table[name].index_select(0, self.index)

    def once(self, work: Callable[[State, "Questions"], Result], state: State) -> Result:
        """What `predict` and `observe` both need. Within a step it is worked out only once."""
        kept = {} if self.kept is None else self.kept
        if work.__name__ not in kept:
            kept[work.__name__] = work(state, self)
        result: Result = kept[work.__name__]
        return result

    @property
    def first_skills(self) -> np.ndarray:
        return self.bank.skills[:, 0].take(self.rows)

    def given(self, name: str, answers: Tensor) -> Tensor:
        """From an entry with two rows a question: one for a wrong answer, then one for a right."""
        return self.table[name].index_select(0, answers.int().add_(self.index, alpha=2))


class Tracer(nn.Module, ABC):
    """A knowledge-tracing model. It keeps no learner's state itself."""

    # Whether time matters to it. An answer takes `vocabulary.clock.pace`, which `observe` counts.
    uses_clock = False
    # How many plausible sets of parameters it keeps, to say how sure it is of them.
    worlds = 1

    _anchor: Tensor

    def __init__(self, vocabulary: Vocabulary) -> None:
        super().__init__()
        self.vocabulary = vocabulary
        self.register_buffer("_anchor", torch.empty(0), persistent=False)  # moves with the weights

    # The state machine.

    @abstractmethod
    def start(self, count: int, rng: np.random.Generator) -> State:
        """Learners who have answered nothing. Hidden traits may be drawn from `rng`."""

    def elapse(self, state: State, seconds: Tensor) -> None:
        """Let each learner idle, in place. Two waits must equal their sum.

        On a log with no clock the unit is one answer, and only the baseline of a gain idles.
        """

    @abstractmethod
    def predict(self, state: State, questions: Questions) -> Tensor:
        """P(correct) for one question a learner. Changes nothing."""

    @abstractmethod
    def observe(self, state: State, questions: Questions, answers: Tensor) -> None:
        """Move the state on, in place, by one answer (int8, 0 or 1) a learner."""

    @abstractmethod
    def forward(self, sequences: Sequences) -> Tensor:
        """P(correct) before each answer of whole sequences, flat: what stepping would give."""

    def describe(self, bank: Bank) -> dict[str, Tensor]:
        """What depends on the question alone, so that it is worked out once and looked up."""
        return {}

    # Fitting, in this order. A `Network` takes gradient steps in place of `fit`.

    def set_graph(self, edges: np.ndarray) -> None:
        """Take the user's prerequisites: [edges, 2], a skill and then one that builds on it."""
        raise KtsimError(f"{type(self).__name__} has no use for prerequisites. Leave them out.")

    def prepare(self, train: Sequences) -> None:
        """Take statistics of the training learners."""

    def fit(self, train: Sequences, seed: int) -> None:
        """Set the parameters, in one call."""

    def after_fit(self, train: Sequences) -> None:
        """Work out what depends on the final parameters, such as the doubt about them."""

    # What a model may add.

    def assume(self, state: State, worlds: Tensor) -> None:
        """Put each learner in one of the `worlds`, from 0. Until then they have the best guess."""

    def shift_ability(self, state: State, deviations: Tensor) -> None:
        """Make each learner abler, in place, by this many standard deviations of the class."""
        raise KtsimError(f"{type(self).__name__} has no ability to shift. Use the model latent.")

    def sized_for(self, *stages: Sequences) -> Self:
        """The same model, with a state just large enough to go through a sequence of each."""
        return self

    def mastery(self, state: State) -> Tensor:
        """[learners, skills]"""
        count, bank = count_learners(state), self.vocabulary.skill_bank
        each = (self.mastery_of(state, self.ask(bank, np.full(count, n))) for n in range(len(bank)))
        # Filled in place: thousands of small columns, kept to be stacked, would fragment the heap.
        table = next(each)[:, None].repeat(1, len(bank))
        for skill, column in enumerate(each, 1):
            table[:, skill] = column
        return table

    def mastery_of(self, state: State, typical: Questions) -> Tensor:
        """Of one skill a learner, given as a new question on it. With no such state to read:
        P(correct) on that question."""
        return self.predict(state, typical)

    def tables(self) -> dict[str, pd.DataFrame]:
        """Parameters that a person can read, in the user's ids."""
        return {}

    # Shared by all models.

    def ask(self, bank: Bank, items: np.ndarray) -> Questions:
        """Describe just the items that are asked."""
        distinct, rows = np.unique(items, return_inverse=True)
        asked = bank[distinct]
        return Questions(asked, self.describe(asked), rows.astype(np.int32), self.device)

    def move_to(self, device: str | torch.device) -> None:
        try:
            self.to(device)
        except (RuntimeError, AssertionError) as error:
            raise KtsimError(
                f"Cannot use the device {device!r} ({error!s:.80}). Use cpu."
            ) from None

    @property
    def device(self) -> torch.device:
        return self._anchor.device

    @cached_property
    def draws_traits(self) -> bool:
        """If so, two rollouts of one learner differ from the start, and share no work."""
        rng = np.random.default_rng(0)
        untouched = rng.bit_generator.state
        self.start(1, rng)
        return rng.bit_generator.state != untouched

    @cached_property
    def bytes_per_learner(self) -> int:
        return max(1, sum(part.nbytes for part in self.start(1, np.random.default_rng(0)).values()))

    @property
    def learners_per_block(self) -> int:
        """A step over this many learners stays in the processor's cache, or fills a GPU."""
        scale = 1 if self.device.type == "cpu" else DEVICE_WIDENING
        return max(1, min(1024 * scale, MOST_BYTES_PER_BLOCK * scale // self.bytes_per_learner))

    @property
    def blocks_at_once(self) -> int:
        return torch.get_num_threads() if self.device.type == "cpu" else 1
