"""How sure the model is of what practice does: a set of worlds that all fit the log.

Near the fit the model is a weighted regression of answers on the curves. Only what is left of a
curve once questions and learners have had their say can tell of its weight. Each question's ease
is left wholly free in this, so a fixed order tells nothing, however its questions were arranged.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
import torch
from scipy.linalg import solve_triangular
from scipy.optimize import nnls
from scipy.special import ndtri
from torch import Tensor, nn
from torch.nn.functional import pad

from ktsim import limits
from ktsim.data.sequences import Bank, Sequences
from ktsim.models.base import on_device
from ktsim.models.latent.start import membership
from ktsim.models.latent.weights import SKILL_PARTS

WORLDS = 64
ROUNDS = 3
MOST_ROWS = 1 + limits.SKILLS  # past them there are only flashcards, which share rows
PRIOR_LEARNING, PRIOR_SPREAD = 0.5, 0.25  # deviations of all weights together, and of one
# No real course learns just as the model does. These relative errors are allowed for that.
MISFIT_OF_ALL, MISFIT_OF_CURVE, MISFIT_OF_SKILL = 0.1, 0.2, 0.15


@dataclass(frozen=True)
class Regression:
    """A row for each answer."""

    curves: np.ndarray  # [answers, curves] times the gains of the answer's skills
    information: np.ndarray  # in the answer, about its question's ease
    asked: Bank
    # Who gave it, and their pairing with its skill: numbers, and the variance of their effect.
    traits: list[tuple[np.ndarray, float]]

    @classmethod
    def of(
        cls,
        data: Sequences,
        rows: np.ndarray,
        curves: np.ndarray,
        information: np.ndarray,
        general_variance: float,
        own_variance: float,
    ) -> Self:
        asked, learners = data.bank[data.items[rows]], data.owners[rows].astype(np.int64)
        pairs = pd.factorize(learners << 32 | asked.skills[:, 0])[0]
        return cls(
            curves, information, asked, [(learners, general_variance), (pairs, own_variance)]
        )

    def unexplained(self) -> tuple[np.ndarray, np.ndarray]:
        """What is left of the curves, and the information about their weights."""
        groups = [(self.asked.question, np.inf), *self.traits]
        sums = [membership(g[:, None], g.max() + 1, self.information[:, None]) for g, _ in groups]
        effects = [np.zeros((each.shape[0], self.curves.shape[1]), np.float32) for each in sums]
        left = self.curves.copy()
        for _ in range(ROUNDS):
            for (numbers, variance), total, effect in zip(groups, sums, effects, strict=True):
                precision = total.sum(1)[:, None] + 1 / variance + 1e-9
                change = (total @ left - effect / variance) / precision
                effect += change
                left -= change[numbers]
        weighted = left * np.sqrt(self.information, dtype=float)[:, None]
        costs = sum(e.T.astype(float) @ e / v for e, (_, v) in zip(effects, groups, strict=True))
        return left, weighted.T @ weighted + costs


class Doubt(nn.Module):
    """Until it is fitted, every world is the best estimate."""

    shifts: Tensor  # [WORLDS, curves] of the pooled weights
    efficacy: Tensor  # how much grasps really add, as a share of the sudden curve
    skill_gains: Tensor  # [rows, 1 + WORLDS] a factor for each skill; the best estimate's first

    def __init__(self, skills: int, curves: int) -> None:
        super().__init__()
        self.register_buffer("shifts", torch.zeros(WORLDS, curves))
        self.register_buffer("efficacy", torch.ones(()))
        self.register_buffer("skill_gains", torch.ones(min(skills + 1, MOST_ROWS), 1 + WORLDS))

    def fit(
        self, regression: Regression, best: np.ndarray, used: np.ndarray, doubted: np.ndarray
    ) -> None:
        """`best` has the pooled weights of the `used` curves. Worlds differ only in the `doubted`
        ones among them, so that none has an effect on other skills which the log does not show."""
        rng, asked = np.random.default_rng(0), regression.asked
        left, information = regression.unexplained()
        shifts, best = (
            np.zeros(self.shifts.shape),
            np.append(best[0] * self.efficacy.item(), best[1:]),
        )
        left, best, information = left[:, doubted], best[doubted], information[doubted][:, doubted]
        shifts[:, used[doubted]] = _draw_weights(best, information, rng) - best
        rows = len(self.skill_gains)
        in_skill = membership(asked.skills % rows, rows, asked.skill_weights)
        of_gain = in_skill @ (regression.information * (left @ best) ** 2)
        of_gain /= np.bincount(np.arange(asked.skills.max() + 1) % rows, minlength=rows).clip(min=1)
        spread = np.sqrt(1 / (of_gain + SKILL_PARTS["gain"].spread ** -2) + MISFIT_OF_SKILL**2)
        gains = np.exp(_even_normals(rows, rng) * spread)
        self.shifts.copy_(torch.from_numpy(shifts))
        self.skill_gains[:, 1:].copy_(torch.from_numpy((gains / gains.mean(0)).T))

    def describe(self, bank: Bank, best: Tensor) -> dict[str, Tensor]:
        """With the pooled weights of the best estimate, and then of each world."""
        rows = bank.skills[:, 0].astype(np.int64) % len(self.skill_gains)
        shifts = pad(self.shifts, (0, 0, 1, 0))
        return {
            "doubt_row": on_device(rows, self.shifts.device),
            "skill_gains": self.skill_gains,
            "learning": (best + shifts).clamp(min=0),
            "sudden": (best[0] + shifts[:, 0] / self.efficacy).clamp(min=0),
        }


def _draw_weights(
    best: np.ndarray, information: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Each world is the best fit, with no weight below 0, to a log and a prior that are both
    jittered by their own errors. So a world can have no learning at all."""
    size = len(best)
    amount, misfit = _even_normals(2, rng).T[..., None]
    shapes = rng.dirichlet(np.full(size, 0.3), WORLDS)
    priors = best + amount * (best + PRIOR_LEARNING * shapes)
    values, vectors = np.linalg.eigh(information)
    errors = _even_normals(size, rng) * np.sqrt(values.clip(min=0)) @ vectors.T
    pulls = information @ best + errors + priors / PRIOR_SPREAD**2
    # A weight that the fit left at 0 is pressed against that bound, by about a standard error.
    pulls -= (best == 0) * np.sqrt(information.diagonal())
    root = np.linalg.cholesky(information + np.eye(size) / PRIOR_SPREAD**2)
    targets = solve_triangular(root, pulls.T, lower=True).T
    fits = np.array([nnls(root.T, target, maxiter=100 * size)[0] for target in targets])
    misfits = np.exp(MISFIT_OF_ALL * misfit + MISFIT_OF_CURVE * _even_normals(size, rng))
    return np.asarray(fits * misfits / misfits.mean(0))


def _even_normals(count: int, rng: np.random.Generator) -> np.ndarray:
    """[WORLDS, count]: each column has the normal quantiles, in an order of its own."""
    quantiles = ndtri((np.arange(WORLDS) + 0.5) / WORLDS)
    return rng.permuted(np.tile(quantiles[:, None], count), axis=0)
