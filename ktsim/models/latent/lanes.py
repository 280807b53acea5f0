"""Batches of whole histories: laid end to end, wrapped into lanes, and taken a few steps at a time.

A lane that begins in the middle of a history begins with the belief that its start has left. With
none, a tutor's questions so far would stand in for the lost answers, and practice would seem to do
harm.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd
from torch import Tensor

from ktsim.data.sequences import Sequences
from ktsim.models.base import on_device
from ktsim.models.latent.history import History
from ktsim.models.latent.practice import Practice
from ktsim.models.network import Batch

FEWEST_STEPS, FEWEST_LANES, FULL_LANES, RETURNS = 12, 24, 256, 6


@dataclass
class Carry:
    """The beliefs that one chunk hands on to the next, without their gradients."""

    belief: Tensor  # [..., lanes]
    memory: Tensor  # [a unit's numbers, cells]


@dataclass
class Chunk(Batch):
    """Some steps of all lanes."""

    carry: Carry
    practice: Practice  # [..., steps * lanes]
    time: Tensor  # [steps, lanes] since the answer before
    goes_on: Tensor  # [steps, lanes] False where a learner begins
    stays: Tensor  # [steps, units, lanes] whether the answer before had the same unit there
    is_first: Tensor  # [steps, units, lanes] whether this chunk has not met the unit before
    cells: Tensor  # those that this chunk touches
    slots: Tensor  # [steps, units * lanes] places among them


class Lanes:
    """For chunks of about `size` answers and at most `steps` steps."""

    def __init__(self, sequences: Sequences, history: History, size: int, steps: int) -> None:
        self.sequences, self.history, answers = sequences, history, len(sequences.items)
        # A step costs much the same for few lanes as for many. So take more steps only where lanes
        # are full, or to see a skill come again, and never let a small log wait.
        wanted = max(steps // 2, size // FULL_LANES, int(RETURNS * history.usual_return))
        self.steps = min(steps, wanted, max(FEWEST_STEPS, size // FEWEST_LANES))
        self.length = self.steps * -(-answers // max(size, self.steps))
        self.starts = np.arange(0, answers, self.length)
        # Each lane keeps its own memory of a learner's unit. Cell 0 is for no unit.
        lane = np.arange(answers) // self.length
        in_lane = (history.cells * len(self.starts) + lane) * (history.cells > 0)
        self.cells = pd.factorize(np.append(0, in_lane))[0][1:].reshape(in_lane.shape)

    def chunks(self, carry: Carry) -> Iterator[Chunk]:
        """To be run in this order."""
        sequences, history, device = self.sequences, self.history, carry.memory.device
        goes_on = sequences.steps > 0
        time = (np.diff(history.now, prepend=0) * goes_on).astype(np.float32)
        stays = (np.diff(history.cells, prepend=0) == 0) & (history.cells > 0)
        stays[history.staying :] = False
        for begin in range(0, min(self.length, len(goes_on)), self.steps):
            places = self.starts + begin + np.arange(self.steps)[:, None]
            real, at = places < len(goes_on), places.clip(max=len(goes_on) - 1)
            cells = (self.cells[:, at] * real).swapaxes(0, 1)
            touched, firsts, slots = np.unique(cells, return_index=True, return_inverse=True)
            is_first = np.zeros(cells.shape, bool)
            is_first.flat[firsts] = True
            arrays = {
                "answers": sequences.answers[at],
                "real": real,
                "time": time[at],
                "goes_on": goes_on[at] & real,
                "stays": (stays[:, at] & real).swapaxes(0, 1),
                "is_first": is_first,
                "cells": touched,
                "slots": slots.reshape(len(at), -1),
            }
            yield Chunk(
                bank=sequences.bank,
                items=sequences.items[at],
                positions=at,
                size=int(real.sum()),
                features=carry.memory.new_empty(*at.shape, 0),
                carry=carry,
                practice=history.practice_at(at.ravel(), device),
                **{name: on_device(array.copy(), device) for name, array in arrays.items()},
            )
