"""Coordinates in which a logistic model's loss curves about alike in every direction.

Counts in nested windows and scopes rise together, so scaling each weight alone leaves long, narrow
valleys. Each skill's weights are also turned by the correlations that all skills show together, and
a few more coordinates move the shared weights and those of all skills at once.
"""

import math

import numpy as np

from ktsim.data.sequences import even_spread
from ktsim.models.slots import SKILL

SAMPLED_PARTS, STRIDE = 16, 5


def pooled_products(designs: list[np.ndarray]) -> np.ndarray:
    """The mean products of an answer's features: overall, on its question and on its first skill,
    each scope's after a column for its ease."""
    chosen = even_spread(np.arange(len(designs)), SAMPLED_PARTS)
    sample = np.concatenate([designs[at][::STRIDE, : SKILL + 1] for at in chosen], dtype=float)
    features = np.pad(sample, ((0, 0), (0, 0), (1, 0)))
    features[:, SKILL, 0] = 1
    features = features.reshape(len(sample), -1)
    return features.T @ features / len(features)


class Coordinates:
    """For a vector that begins with `Weights.by_scope`, of this shape. Only `free` weights move."""

    def __init__(
        self,
        shape: tuple[int, int],
        products: np.ndarray,
        curvature: np.ndarray,
        precision: np.ndarray,
        free: np.ndarray,
    ) -> None:
        self._columns = columns = shape[1]
        self._shared, self._skills = (
            slice(SKILL * columns),
            slice(SKILL * columns, math.prod(shape)),
        )
        self.size = len(free) + len(products)
        self._scale = free / np.sqrt(curvature + precision)
        self._scale[self._shared] = 0

        own = self._by_skill(curvature)
        values, vectors = np.linalg.eigh(own[:, 0].sum() * products)
        self._pooled = vectors / np.sqrt(values.clip(0) + precision[0])

        of_skill = products[-columns:, -columns:]
        sizes = np.sqrt(of_skill.diagonal()) + 1e-9
        values, self._turn = np.linalg.eigh(of_skill / np.outer(sizes, sizes))
        # The less a skill's answers count beside its prior, the less its weights are correlated.
        known = (own / (own + precision[0])).mean(1, keepdims=True)
        self._stretch = 1 / np.sqrt(known * values.clip(0) + 1 - known)

    def change(self, step: np.ndarray) -> np.ndarray:
        """Of the weights."""
        own, pooled = np.split(step.copy(), [len(self._scale)])
        self._by_skill(own)[:] = (self._by_skill(own) * self._stretch) @ self._turn.T
        own, pooled = own * self._scale, self._pooled @ pooled
        own[self._shared] = pooled[self._shared]
        self._by_skill(own)[:] += pooled[-self._columns :]
        return own

    def slopes(self, gradient: np.ndarray) -> np.ndarray:
        """Along these coordinates, from those along the weights."""
        own = gradient * self._scale
        self._by_skill(own)[:] = self._by_skill(own) @ self._turn * self._stretch
        pooled = np.append(gradient[self._shared], self._by_skill(gradient).sum(0))
        return np.append(own, pooled @ self._pooled)

    def _by_skill(self, vector: np.ndarray) -> np.ndarray:
        return vector[self._skills].reshape(-1, self._columns)
