"""Running features of a learner's answers, counted in steps: overall, by question and by skill."""

import math
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from ktsim.arrays import CPU, lazy_zeros
from ktsim.data.sequences import Sequences
from ktsim.models.base import State
from ktsim.models.compiled import Asked, inlined, kernel
from ktsim.models.slots import NO_SLOT, OVERALL, QUESTION, SKILL, Layout, Scopes, find_slot

COOLING = 0.05  # of the heat, at each step
DECAYS = (0.5, 0.8, 0.95)

# What a slot keeps. A surprise is an answer less its expected value.
TALLY = np.dtype(
    [
        ("rights", "f4"),
        ("wrongs", "f4"),
        ("streak", "f4"),  # of right answers, or negative for wrong ones; 0 in an unused slot
        ("last_step", "f4"),
        ("heat", "f4"),  # recent attempts, as of the last step
        ("surprise", "f4"),
        ("recent_surprise", "f4", len(DECAYS)),
        ("variance", "f4"),  # of the surprise
        ("owner", "f4"),
    ]
)
# What a model reads from it. The gap is in steps, and the level is surprise for each unit of
# variance. A question's skills are averaged.
RIGHTS, WRONGS, STREAK, GAP, HEAT, LEVEL, RECENT = range(7)
FEATURES = RECENT + len(DECAYS)

_COOLED = ((1 - COOLING) ** np.arange(256)).astype(np.float32)
_RECENT_SURPRISE = slice(-2 - len(DECAYS), -2)  # among a tally's numbers
_PRIOR_PRECISION = np.float32(1.5)


class _Book(NamedTuple):
    tallies: np.ndarray  # [learners, slots] of TALLY
    steps: np.ndarray  # [learners] answers so far
    layout: Layout
    drill_heat: float


class Tallies(nn.Module):
    """`read` and `of` return [rows, OVERALL to SKILL, FEATURES], from before each row's answer.

    Kernels keep them on the CPU. The methods for a device do the same in torch.
    """

    cooled: Tensor
    decays: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.drill_heat = math.inf  # the overall tally leaves out answers to hotter questions
        self.register_buffer("cooled", torch.from_numpy(_COOLED), persistent=False)
        self.register_buffer("decays", torch.tensor(DECAYS), persistent=False)

    def find_drills(self, layout: Layout, train: Sequences, share: float) -> None:
        """A drill is a question asked more insistently than all but this share of real ones."""
        sample = train.head(100_000)
        heats = self.of(layout, sample, np.zeros(len(sample.items), np.float32))[:, QUESTION, HEAT]
        self.drill_heat = max(1.0, float(np.quantile(heats, 1 - share)))

    def get_extra_state(self) -> torch.Tensor:
        return torch.tensor(self.drill_heat, dtype=torch.float64)

    def set_extra_state(self, state: torch.Tensor) -> None:
        self.drill_heat = float(state)

    def start(self, layout: Layout, count: int, device: torch.device = CPU) -> State:
        tallies = lazy_zeros((count, 1 + sum(layout), TALLY.itemsize // 4), "float32", device)
        return {"tallies": tallies, "steps": torch.zeros(count, device=device)}

    def read(self, layout: Layout, state: State, asked: Asked) -> np.ndarray:
        """For one question a learner."""
        return _read_each(self._book(layout, state), asked)

    def count(
        self,
        layout: Layout,
        state: State,
        asked: Asked,
        answers: np.ndarray,
        expected: np.ndarray,
        heats: np.ndarray,
    ) -> None:
        """Take in one answer a learner, to a question of the heat that `read` gave."""
        _count_each(self._book(layout, state), asked, answers, expected, heats)

    def of(self, layout: Layout, sequences: Sequences, expected: np.ndarray) -> np.ndarray:
        book = self._book(layout, self.start(layout, 1))
        return _count_sequences(book, Asked.of(sequences), sequences.answers, expected)

    def read_on_device(self, state: State, scopes: Scopes) -> Tensor:
        tally, step = state["tallies"][scopes.cells()], state["steps"][:, None]
        rights, wrongs, streak, last_step, heat, surprise, *recent, variance, owner = tally.unbind(
            2
        )
        gap, level = step - last_step, surprise / (variance + float(_PRIOR_PRECISION))
        features = rights, wrongs, streak, gap, self._cool(heat, gap), level, *recent
        return scopes.averaged(torch.stack(features, 2), (owner == scopes.owners) & (streak != 0))

    def count_on_device(
        self, state: State, scopes: Scopes, answers: Tensor, expected: Tensor, is_drill: Tensor
    ) -> None:
        before, step = state["tallies"][scopes.cells()], state["steps"][:, None]
        tally = before * ((before[..., -1] == scopes.owners) & ~scopes.is_taken)[..., None]
        rights, wrongs, streak, last_step, heat, surprise, *_, variance, owner = tally.unbind(2)
        right, expected = answers[:, None], expected[:, None]
        rights += right
        wrongs += 1 - right
        streak.copy_(torch.where(right == 1, streak.clamp(min=0) + 1, streak.clamp(max=0) - 1))
        heat.copy_(self._cool(heat, step - last_step) + 1)
        last_step.copy_(step)
        surprise += right - expected
        variance += expected * (1 - expected)
        tally[..., _RECENT_SURPRISE].mul_(self.decays).add_((right - expected)[..., None])
        owner.copy_(scopes.owners)
        is_left_out = is_drill[:, None] & (scopes.slots == OVERALL)
        scopes.write(state["tallies"], torch.where(is_left_out[..., None], before, tally))
        state["steps"] += 1

    def _cool(self, heat: Tensor, gap: Tensor) -> Tensor:
        return heat * self.cooled[gap.long().clamp(max=len(_COOLED) - 1)]

    def _book(self, layout: Layout, state: State) -> _Book:
        tallies = state["tallies"].numpy().view(TALLY)[..., 0]
        return _Book(tallies, state["steps"].numpy(), layout, self.drill_heat)


@inlined
def _heat(tally: Any, step: float) -> float:
    return tally.heat * _COOLED[min(int(step - tally.last_step), len(_COOLED) - 1)]


@inlined
def _read(book: _Book, asked: Asked, learner: int, row: int, features: np.ndarray) -> None:
    item, step = asked.items[row], book.steps[learner]
    for scope in range(SKILL + asked.skill_counts[item]):
        slot, owner = find_slot(
            book.layout, scope, asked.question[item], asked.skills[item, max(scope - SKILL, 0)]
        )
        tally, into = book.tallies[learner, slot], min(scope, SKILL)
        if slot == NO_SLOT or tally.owner != owner or not tally.streak:
            continue
        share = np.float32(1 if scope < SKILL else 1 / asked.skill_counts[item])
        features[row, into, RIGHTS] += share * tally.rights
        features[row, into, WRONGS] += share * tally.wrongs
        features[row, into, STREAK] += share * tally.streak
        features[row, into, GAP] += share * (step - tally.last_step)
        features[row, into, HEAT] += share * _heat(tally, step)
        features[row, into, LEVEL] += share * tally.surprise / (tally.variance + _PRIOR_PRECISION)
        for at in range(len(DECAYS)):
            features[row, into, RECENT + at] += share * tally.recent_surprise[at]


@inlined
def _count(
    book: _Book, asked: Asked, learner: int, row: int, right: int, expected: float, heat: float
) -> None:
    """`heat` is the question's."""
    item, step = asked.items[row], book.steps[learner]
    for scope in range(SKILL + asked.skill_counts[item]):
        slot, owner = find_slot(
            book.layout, scope, asked.question[item], asked.skills[item, max(scope - SKILL, 0)]
        )
        if slot == NO_SLOT or (scope == OVERALL and heat > book.drill_heat):
            continue
        tally = book.tallies[learner, slot]
        if tally.owner != owner:
            _clear(tally)
            tally.owner = owner
        tally.rights += right
        tally.wrongs += 1 - right
        tally.streak = max(tally.streak, 0) + 1 if right else min(tally.streak, 0) - 1
        tally.heat, tally.last_step = _heat(tally, step) + 1, step
        tally.surprise += right - expected
        tally.variance += expected * (1 - expected)
        for at in range(len(DECAYS)):
            tally.recent_surprise[at] = DECAYS[at] * tally.recent_surprise[at] + right - expected
    book.steps[learner] += 1


@inlined
def _clear(tally: Any) -> None:
    tally.rights = tally.wrongs = tally.streak = tally.last_step = 0
    tally.heat = tally.surprise = tally.variance = 0
    for at in range(len(DECAYS)):
        tally.recent_surprise[at] = 0


@kernel
def _read_each(book: _Book, asked: Asked) -> np.ndarray:
    features = np.zeros((len(asked.items), SKILL + 1, FEATURES), np.float32)
    for row in range(len(features)):
        _read(book, asked, row, row, features)
    return features


@kernel
def _count_each(
    book: _Book, asked: Asked, answers: np.ndarray, expected: np.ndarray, heats: np.ndarray
) -> None:
    for row in range(len(answers)):
        _count(book, asked, row, row, answers[row], expected[row], heats[row])


@kernel
def _count_sequences(
    book: _Book, asked: Asked, answers: np.ndarray, expected: np.ndarray
) -> np.ndarray:
    """One learner's page serves all in turn."""
    features = np.zeros((len(asked.items), SKILL + 1, FEATURES), np.float32)
    for learner in range(len(asked.offsets) - 1):
        book.steps[0] = 0
        for tally in book.tallies[0]:
            tally.owner = NO_SLOT
        for row in range(asked.offsets[learner], asked.offsets[learner + 1]):
            _read(book, asked, 0, row, features)
            _count(book, asked, 0, row, answers[row], expected[row], features[row, QUESTION, HEAT])
    return features
