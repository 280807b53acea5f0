"""The posterior mode of a logistic model, by L-BFGS in coordinates of nearly even curvature."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize
from threadpoolctl import threadpool_limits

from ktsim.models.compiled import Asked
from ktsim.models.logistic.coordinates import Coordinates, pooled_products
from ktsim.models.logistic.kernels import Weights, accumulate
from ktsim.models.slots import SKILL
from ktsim.threads import in_threads

SHARES = 4  # fixed, so that sums come out the same on any number of threads
POOLING = 0.999  # skills shrink toward their mean, which an unknown skill thereby takes


@dataclass(frozen=True)
class Part:
    learners: slice
    asked: Asked
    answers: np.ndarray
    design: np.ndarray


@dataclass(frozen=True)
class Problem:
    """All weights are one vector. It ends with the training learners' abilities, which are fitted
    for the other weights' sake."""

    parts: list[Part]
    by_scope: tuple[int, int]  # its shape
    questions: int
    conjunctive: bool

    @threadpool_limits.wrap(1, "blas")  # its idle threads would spin on the kernels' cores
    def solve(
        self, penalty: float, has_questions: bool, has_ability: bool
    ) -> tuple[Weights, float]:
        """The weights, and the variance of the abilities."""
        sizes = math.prod(self.by_scope), self.questions, self.parts[-1].learners.stop
        free = np.repeat([1.0, has_questions, has_ability], sizes)
        vector, precision = np.zeros(len(free)), np.full(len(free), penalty)
        products = pooled_products([part.design for part in self.parts])
        # The curvature changes most at first, so the coordinates are taken anew after a few steps.
        for iterations in (10, 15, 200) if has_ability else (4, 200):
            curvature = self._evaluate(vector, curvature=True)[1]
            if (abilities := self._split(vector).ability).any():
                determined = self._split(curvature / (curvature + precision)).ability.sum()
                estimate = determined / (abilities @ abilities)  # MacKay's
                self._split(precision).ability[:] = np.clip(estimate, 0.1, 100)
            axes = Coordinates(self.by_scope, products, curvature, precision, free)
            options, fixed = {"maxiter": iterations, "ftol": 2e-6}, (vector, axes, precision)
            start = np.zeros(axes.size)
            step = minimize(self._objective, start, fixed, "L-BFGS-B", jac=True, options=options)
            vector += axes.change(step.x)
        return self._split(vector), has_ability / precision[-1]

    def _split(self, vector: np.ndarray) -> Weights:
        by_scope, by_question, ability = np.split(
            vector, np.cumsum([math.prod(self.by_scope), self.questions])
        )
        return Weights(by_scope.reshape(self.by_scope), by_question, ability)

    def _objective(
        self, step: np.ndarray, origin: np.ndarray, axes: Coordinates, precision: np.ndarray
    ) -> tuple[float, np.ndarray]:
        vector = origin + axes.change(step)
        loss, gradient = self._evaluate(vector, curvature=False)
        departure = vector.copy()
        by_skill = self._split(departure).by_scope[SKILL:]
        by_skill -= POOLING * by_skill.mean(0)
        pull = precision * departure
        return loss + pull @ vector / 2, axes.slopes(gradient + pull)

    def _evaluate(self, vector: np.ndarray, curvature: bool) -> tuple[float, np.ndarray]:
        weights, sums = self._split(vector), np.zeros((SHARES, len(vector)))

        def work(share: int) -> float:
            loss, into = 0.0, self._split(sums[share])
            for part in self.parts[share::SHARES]:
                own, own_sums = (
                    w._replace(ability=w.ability[part.learners]) for w in (weights, into)
                )
                loss += accumulate(
                    own,
                    self.conjunctive,
                    part.design,
                    part.asked,
                    part.answers,
                    curvature,
                    own_sums,
                )
            return loss

        return sum(in_threads(work, range(SHARES))), sums.sum(0)
