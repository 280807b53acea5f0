"""How easy each question is: its skills' ease, and its own departure from that, shrunk."""

import math

import numpy as np
import torch
from torch import Tensor, nn

from ktsim.data.sequences import Bank, Sequences
from ktsim.data.vocabulary import Vocabulary

FOLDS = 10
ROUNDS = 6
# The log odds of a right answer, its chance, the question's own part of it, and how sure that is.
EASE, EXPECTED, FEATURES = 0, 1, 4


class Difficulty(nn.Module):
    """A Rasch model with normal priors, whose spread over questions is estimated from the data."""

    skill_ease: Tensor  # [skills + 1]
    own: Tensor  # [questions + 1, 2] the question's departure, and its certainty from 0 to 1

    def __init__(self, vocabulary: Vocabulary) -> None:
        super().__init__()
        self.centre = math.log(vocabulary.correct_rate / (1 - vocabulary.correct_rate))
        self.register_buffer("skill_ease", torch.zeros(len(vocabulary.skills) + 1))
        self.register_buffer("own", torch.zeros(len(vocabulary.questions) + 1, 2))

    def fit(self, train: Sequences) -> None:
        bank, items, owners = train.bank, train.items, train.owners
        questions, size = bank.question[items], len(self.own)
        skill_ease, own = np.zeros(len(self.skill_ease)), np.zeros(size)
        ability, precision = np.zeros(len(train)), 2.0

        def errors() -> tuple[np.ndarray, np.ndarray]:
            ease = self.centre + _over_skills(skill_ease, bank) + own[bank.question]
            odds = np.exp(ease, dtype=np.float32)[items] * np.exp(ability, dtype=np.float32)[owners]
            p = odds / (1 + odds)
            return train.answers - p, p * (1 - p)

        def by_skill(values: np.ndarray) -> np.ndarray:
            spread = np.bincount(items, values, len(bank))[:, None] * bank.skill_weights
            return np.bincount(bank.skills.ravel(), spread.ravel(), len(skill_ease))

        for _ in range(ROUNDS):  # a Newton step for each kind of parameter in turn
            surprise, variance = errors()
            skill_ease += np.clip(
                (by_skill(surprise) - 2 * skill_ease) / (by_skill(variance) + 2), -1, 1
            )
            surprise, variance = errors()
            slope, curve = (
                np.bincount(owners, values, len(train)) for values in (surprise, variance)
            )
            ability += np.clip((slope - 2 * ability) / (curve + 2), -1, 1)
            surprise, variance = errors()
            evidence = surprise + variance * own[questions]
            slope, curve = (np.bincount(questions, values, size) for values in (evidence, variance))
            own += np.clip(slope / (curve + precision) - own, -1.5, 1.5)
            # MacKay's update: the number of well-determined departures over their squared length.
            precision = float(
                np.clip((curve / (curve + precision)).sum() / (own @ own + 1e-9), 0.3, 30)
            )

        def shrunk(slope: np.ndarray, curve: np.ndarray) -> np.ndarray:
            return np.stack([slope, curve], axis=-1) / (curve + precision)[..., None]

        self.skill_ease.copy_(torch.from_numpy(skill_ease))
        self.own.copy_(torch.from_numpy(shrunk(slope, curve)))
        cells = train.learners[owners] % FOLDS * size + questions
        in_fold = (
            np.bincount(cells, v, FOLDS * size).reshape(FOLDS, size) for v in (evidence, variance)
        )
        self.without_fold = shrunk(slope - next(in_fold), curve - next(in_fold)).astype(np.float32)

    def describe(self, bank: Bank) -> np.ndarray:
        """[items, FEATURES]"""
        return self._features(bank, self.own.cpu().numpy()[bank.question], slice(None))

    def held_out(self, train: Sequences) -> np.ndarray:
        """[answers, FEATURES] of training learners, from the other folds' answers alone.

        A rare question's difficulty would otherwise give away the very answer to be predicted.
        """
        folds = train.learners[train.owners] % FOLDS
        return self._features(
            train.bank, self.without_fold[folds, train.bank.question[train.items]], train.items
        )

    def _features(self, bank: Bank, own: np.ndarray, items: np.ndarray | slice) -> np.ndarray:
        ease = self.centre + _over_skills(self.skill_ease.cpu().numpy(), bank)[items] + own[:, 0]
        return np.column_stack([ease, 1 / (1 + np.exp(-ease)), own]).astype(np.float32)


def _over_skills(values: np.ndarray, bank: Bank) -> np.ndarray:
    return (values[bank.skills] * bank.skill_weights).sum(1)
