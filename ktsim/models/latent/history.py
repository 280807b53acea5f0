"""Whole histories, made ready for the filter: all that depends on no answer and no parameter."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from ktsim.data.sequences import Sequences
from ktsim.models.base import CPU, on_device
from ktsim.models.compiled import kernel
from ktsim.models.latent.practice import Curves, Practice, readiness
from ktsim.models.latent.units import Units


@dataclass(frozen=True)
class History:
    now: np.ndarray  # [answers] a clock that runs on through all learners
    cells: np.ndarray  # [units, answers] a number for each pair of a learner and a unit; 0 for none
    practice: Practice  # before each answer
    staying: int  # as `Units` has it
    usual_return: float  # after how many answers a skill comes again

    @classmethod
    def of(cls, sequences: Sequences, units: Units, curves: Curves, pace: float) -> Self:
        table = units.describe(sequences.bank, CPU)
        previous, cells, counts, before_counts = _look_back(
            table["units"].numpy(), table["before"].numpy(), sequences.items, sequences.offsets
        )
        now = np.cumsum(sequences.waits.astype(np.float64) + pace)
        since = np.where(previous < 0, 0, now - now[previous % len(now)])
        gaps = torch.from_numpy(since.astype(np.float32))
        table["before_shares"] = table["before_shares"].movedim(0, -1)[..., sequences.items]
        ready = (table["before_shares"] * readiness(torch.from_numpy(before_counts))).sum(0)
        answered = torch.from_numpy(sequences.steps.astype(np.float32))
        added = curves.added(Practice(torch.from_numpy(counts)[None], gaps, answered, ready), table)
        tallies = _tally(previous, curves.kept(gaps).flatten(1).numpy(), added.flatten(1).numpy())
        so_far = Practice(torch.from_numpy(tallies).view_as(added), gaps, answered, ready)
        last = previous[units.staying - 1]
        returns = (np.arange(len(now)) - last % len(now))[last >= 0]
        return cls(now, cells, so_far, units.staying, np.median(returns) if len(returns) else 1)

    def practice_at(self, positions: np.ndarray, device: torch.device) -> Practice:
        def take(values: Tensor) -> Tensor:
            return on_device(values.numpy().take(positions, -1), device)

        return Practice(*map(take, self.practice))


@kernel
def _look_back(
    units: np.ndarray, before: np.ndarray, items: np.ndarray, offsets: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """For each unit of each answer: where the learner last met it (in a flattened [units, answers],
    or -1), its cell, how often they have met it, and how often each of its prerequisites."""
    shape, size = (units.shape[1], len(items)), max(units.max(), before.max() if before.size else 0)
    previous, cells = np.full(shape, -1), np.zeros(shape, np.int64)
    counts = np.zeros(shape, np.float32)
    before_counts = np.zeros((before.shape[1], *shape), np.float32)
    owner, last, count = np.full(size + 1, -1), np.zeros(size + 1, np.int64), np.zeros(size + 1)
    cell, cell_count = np.zeros(size + 1, np.int64), 0
    for learner in range(len(offsets) - 1):
        for at in range(offsets[learner], offsets[learner + 1]):
            item = items[at]
            for place in range(shape[0]):
                for parent in range(before.shape[1]):
                    if owner[before[item, parent, place]] == learner:
                        before_counts[parent, place, at] = count[before[item, parent, place]]
            for place in range(shape[0]):
                unit = units[item, place]
                if unit == 0:
                    continue
                if owner[unit] == learner:
                    previous[place, at] = last[unit]
                else:
                    cell_count += 1
                    owner[unit], count[unit], cell[unit] = learner, 0, cell_count
                cells[place, at], counts[place, at] = cell[unit], count[unit]
                last[unit] = place * len(items) + at
                count[unit] += 1
    return previous, cells, counts, before_counts


@kernel
def _tally(previous: np.ndarray, kept: np.ndarray, added: np.ndarray) -> np.ndarray:
    """[tallies, units * answers] just before each answer."""
    tallies, (places, answers) = np.zeros_like(kept), previous.shape
    for tally in range(len(tallies)):
        for at in range(answers):
            for place in range(places):
                last, here = previous[place, at], place * answers + at
                if last >= 0:
                    held = tallies[tally, last] + added[tally, last]
                    tallies[tally, here] = held * kept[tally, here]
    return tallies
