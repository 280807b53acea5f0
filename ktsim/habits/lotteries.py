"""Weighted draws in constant time, by Walker's alias method."""

from typing import NamedTuple

import numpy as np

from ktsim.data.sequences import offsets_of
from ktsim.models.compiled import kernel

BLANK = -1  # drawn in place of a value, as from any row that has none
WHOLE = 1 << 24  # the chances on a ticket are out of this
CHANCE, VALUE, ALIAS = range(3)


class Lottery(NamedTuple):
    """Values and their weights, in any order, each in one of `size` rows."""

    rows: np.ndarray
    values: np.ndarray
    weights: np.ndarray
    size: int


class Lotteries(NamedTuple):
    """A row's tickets are equally likely. Each gives its value with its chance, else its alias."""

    first_rows: np.ndarray  # of each lottery
    offsets: np.ndarray  # of each row's tickets
    tickets: np.ndarray  # [tickets, CHANCE to ALIAS]

    @classmethod
    def of(cls, *lotteries: Lottery) -> "Lotteries":
        first_rows = offsets_of(np.array([lottery.size for lottery in lotteries]))
        rows = np.concatenate([first_rows[at] + one.rows for at, one in enumerate(lotteries)])
        values = np.concatenate([one.values for one in lotteries])
        weights = np.concatenate([one.weights for one in lotteries], dtype=float)
        order = np.argsort(rows, kind="stable")
        offsets = offsets_of(np.bincount(rows, minlength=first_rows[-1])).astype(np.int32)
        values = values[order].clip(max=np.iinfo(np.int32).max).astype(np.int32)
        return cls(first_rows, offsets, _tickets(offsets, values, weights[order]))


@kernel
def _tickets(offsets: np.ndarray, values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """A value with less than a ticket's worth of weight is topped up from one with more."""
    tickets = np.column_stack((np.full(len(values), WHOLE, np.int32), values, values))
    for row in range(len(offsets) - 1):
        begin, end = offsets[row], offsets[row + 1]
        if end - begin < 2:
            continue
        weights[begin:end] /= weights[begin:end].mean()
        poor = [at for at in range(begin, end) if weights[at] < 1]
        rich = [at for at in range(begin, end) if weights[at] >= 1]
        while poor and rich:
            at, giver = poor.pop(), rich[-1]
            tickets[at, CHANCE], tickets[at, ALIAS] = weights[at] * WHOLE, values[giver]
            weights[giver] -= 1 - weights[at]
            if weights[giver] < 1:
                poor.append(rich.pop())
    return tickets
