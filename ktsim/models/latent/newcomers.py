"""A new learner's chance on an item, and the ease that gives it a stated difficulty."""

import numpy as np
import torch
from torch import Tensor

from ktsim.models.latent import evidence

LEAST_CHANCE = 1e-4  # of either answer


def first_chance(table: dict[str, Tensor], grasped: Tensor) -> Tensor:
    """A new learner's P(correct), from a table whose ease has no practice in it."""
    variance = table["noise"] + table["loadings"].square().sum(1)
    seen = evidence.forecast(table["ease"], variance, 0, grasped, table["lift"])
    return torch.as_tensor(evidence.chance(seen, table["guess"], table["span"]))


def with_difficulty(table: dict[str, Tensor], grasped: Tensor, wrong: Tensor) -> dict[str, Tensor]:
    """So that exactly this share of new learners get an item wrong, wherever it is not NaN."""
    given, wrong = ~wrong.isnan(), wrong.clamp(LEAST_CHANCE, 1 - LEAST_CHANCE)
    guess = table["guess"].minimum((1 - wrong) / 2)
    span = 1 - guess - (1 - table["guess"] - table["span"]).minimum(wrong / 2)
    exact = {"ease": torch.zeros_like(guess), "noise": torch.ones_like(guess)}
    exact |= {"guess": guess, "span": span}
    for step in 2.0 ** np.arange(4, -20, -1):  # bisection
        exact["ease"] += step * (1 - wrong - first_chance(table | exact, grasped)).sign()
    changed = {name: values.where(given, table[name]) for name, values in exact.items()}
    return changed | {"usual": table["usual"] * ~given[:, None]}
