"""A learner's right and wrong answers in windows of time: overall, by question and by skill.

A window is soft: an answer counts exp(-age / span) in it. So no answer's time need be kept.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ktsim.arrays import CPU, Array, lazy_zeros, library
from ktsim.data.clock import DAY, HOUR
from ktsim.data.sequences import Sequences
from ktsim.models.base import State
from ktsim.models.compiled import Asked, inlined, kernel
from ktsim.models.slots import NO_SLOT, SKILL, Layout, Scopes, find_slot

ALL_TIME = (np.inf,)
WINDOWS = (HOUR, DAY, 7 * DAY, 30 * DAY)
RIGHTS, WRONGS = range(2)


class Book(NamedTuple):
    counts: np.ndarray  # [learners, slots, windows, 2], as of the slot's last answer
    owners: np.ndarray  # [learners, slots]
    counted_at: np.ndarray  # [learners, slots] the time of that answer
    now: np.ndarray  # [learners] seconds since the start
    layout: Layout
    rates: np.ndarray  # [windows] 1 / span
    pace: float


class Counts:
    def __init__(self, spans: tuple[float, ...], pace: float) -> None:
        self.rates, self.pace = 1 / np.array(spans), pace

    def start(self, layout: Layout, count: int, device: torch.device = CPU) -> State:
        shape = count, 1 + sum(layout)
        return {
            "counts": lazy_zeros((*shape, len(self.rates), 2), "float32", device),
            "owners": torch.full(shape, NO_SLOT, dtype=torch.int32, device=device),
            "counted_at": lazy_zeros(shape, "float64", device),
            "now": torch.zeros(count, dtype=torch.float64, device=device),
        }

    def elapse(self, state: State, seconds: Tensor) -> None:
        state["now"] += seconds

    def book(self, layout: Layout, state: State) -> Book:
        arrays = state["counts"].numpy(), state["owners"].numpy(), state["counted_at"].numpy()
        return Book(*arrays, state["now"].numpy(), layout, self.rates, self.pace)

    # For a network: [rows, `width`] features of order 1, from before each row's answer.

    @property
    def width(self) -> int:
        return (SKILL + 1) * (1 + 2 * len(self.rates))

    def read(self, layout: Layout, state: State, asked: Asked) -> np.ndarray:
        return _scaled(_read_each(self.book(layout, state), asked))

    def count(self, layout: Layout, state: State, asked: Asked, answers: np.ndarray) -> None:
        _count_each(self.book(layout, state), asked, answers)

    def of(self, layout: Layout, sequences: Sequences) -> np.ndarray:
        book = self.book(layout, self.start(layout, 1))
        return _scaled(_count_sequences(book, Asked.of(sequences), sequences.answers))

    # The same in torch, for a device.

    def read_on_device(self, state: State, scopes: Scopes) -> Tensor:
        age, counts, is_held = self._as_of_now(state, scopes)
        values = torch.cat([(age / 60).float()[..., None], counts.flatten(2)], 2)
        return _scaled(scopes.averaged(values, is_held))

    def count_on_device(self, state: State, scopes: Scopes, answers: Tensor) -> None:
        age, counts, is_held = self._as_of_now(state, scopes)
        outcomes = torch.stack([answers, 1 - answers], 1)[:, None, None]  # RIGHTS, WRONGS
        counts = counts * (is_held & ~scopes.is_taken)[..., None, None] + outcomes
        scopes.write(state["counts"], counts)
        scopes.write(state["owners"], scopes.owners)
        scopes.write(state["counted_at"], state["now"][:, None].expand_as(age))
        state["now"] += self.pace

    def _as_of_now(self, state: State, scopes: Scopes) -> tuple[Tensor, Tensor, Tensor]:
        cells = scopes.cells()
        age = state["now"][:, None] - state["counted_at"][cells]
        kept = torch.stack([age * -rate for rate in self.rates.tolist()], 2).exp().float()
        return (
            age,
            state["counts"][cells] * kept[..., None],
            state["owners"][cells] == scopes.owners,
        )


def _scaled(values: Array) -> Array:
    count, scopes, each = values.shape
    return 0.25 * library(values).log1p(values, out=values).reshape(count, scopes * each)


@inlined
def kept_share(rate: float, age: float) -> float:
    return np.exp(-rate * age) if rate else 1.0


@inlined
def count_answer(book: Book, asked: Asked, learner: int, row: int, answer: int) -> None:
    item, now = asked.items[row], book.now[learner] + asked.waits[row]
    for scope in range(SKILL + asked.skill_counts[item]):
        slot, owner = find_slot(
            book.layout, scope, asked.question[item], asked.skills[item, max(scope - SKILL, 0)]
        )
        if slot == NO_SLOT:
            continue
        is_held, age = book.owners[learner, slot] == owner, now - book.counted_at[learner, slot]
        for window in range(len(book.rates)):
            kept = kept_share(book.rates[window], age) if is_held else 0.0
            book.counts[learner, slot, window, RIGHTS] *= kept
            book.counts[learner, slot, window, WRONGS] *= kept
            book.counts[learner, slot, window, RIGHTS if answer else WRONGS] += 1
        book.owners[learner, slot], book.counted_at[learner, slot] = owner, now
    book.now[learner] = now + book.pace


@inlined
def turn_page(book: Book) -> None:
    """Empty the first learner's slots, so that whole sequences can use them in turn."""
    book.owners[0].fill(NO_SLOT)
    book.now[0] = 0


@inlined
def _read(book: Book, asked: Asked, learner: int, row: int, values: np.ndarray) -> None:
    """For each scope: the minutes since its last answer, then its counts. Skills are averaged."""
    item, now = asked.items[row], book.now[learner] + asked.waits[row]
    skills = asked.skill_counts[item]
    for scope in range(SKILL + skills):
        slot, owner = find_slot(
            book.layout, scope, asked.question[item], asked.skills[item, max(scope - SKILL, 0)]
        )
        if slot == NO_SLOT or book.owners[learner, slot] != owner:
            continue
        age = now - book.counted_at[learner, slot]
        into, share = min(scope, SKILL), 1 if scope < SKILL else 1 / skills
        values[row, into, 0] += share * age / 60
        for window in range(len(book.rates)):
            kept = share * kept_share(book.rates[window], age)
            for outcome in (RIGHTS, WRONGS):
                count = book.counts[learner, slot, window, outcome]
                values[row, into, 1 + 2 * window + outcome] += kept * count


@kernel
def _read_each(book: Book, asked: Asked) -> np.ndarray:
    values = np.zeros((len(asked.items), SKILL + 1, 1 + 2 * len(book.rates)), np.float32)
    for row in range(len(values)):
        _read(book, asked, row, row, values)
    return values


@kernel
def _count_each(book: Book, asked: Asked, answers: np.ndarray) -> None:
    for row in range(len(answers)):
        count_answer(book, asked, row, row, answers[row])


@kernel
def _count_sequences(book: Book, asked: Asked, answers: np.ndarray) -> np.ndarray:
    values = np.zeros((len(asked.items), SKILL + 1, 1 + 2 * len(book.rates)), np.float32)
    for learner in range(len(asked.offsets) - 1):
        turn_page(book)
        for row in range(asked.offsets[learner], asked.offsets[learner + 1]):
            _read(book, asked, 0, row, values)
            count_answer(book, asked, 0, row, answers[row])
    return values
